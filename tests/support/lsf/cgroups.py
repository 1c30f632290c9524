"""Real cgroups below the caller's own, laid out for each pretend host as LSF lays them out."""

import os
from pathlib import Path

from tests.support.lsf.commands import kill_all, processes
from tests.support.needs import need
from tests.support.waiting import until

MOUNT = Path("/sys/fs/cgroup")


class HostCgroups:
    def __init__(self, lab, hosts, version):
        self._lab, self._version = lab, version
        controllers = ("cpu", "cpuacct", "memory", "freezer") if version == 1 else ("",)
        self._trees = {controller: _own_cgroup(controller) / lab.name for controller in controllers}
        for host in hosts:
            for controller, tree in self._trees.items():
                (tree / host / "lsf").mkdir(parents=True)
                link = self.root(host) / controller
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(tree / host)

    @staticmethod
    def need(version):
        need(os.geteuid() == 0, "root, to make cgroups")
        need(_own_cgroup("cpuacct" if version == 1 else ""), f"cgroup v{version}")

    def root(self, host):
        return self._lab / host / "cgroup"

    def create(self, host, name):
        """Makes a job's cgroups, and returns those that its processes join."""
        leaves = [tree / host / "lsf" / name / ("leaf" if self._version == 2 else "") for tree in self._trees.values()]
        for leaf in leaves:
            leaf.mkdir(parents=True, exist_ok=True)
        return list(map(str, leaves))

    def remove(self, leaves):
        for leaf in map(Path, leaves):
            _remove(leaf.parent if self._version == 2 else leaf)

    def remove_all(self):
        for tree in self._trees.values():
            _remove(tree)


def _remove(top):
    for directory, _, _ in os.walk(top, topdown=False):
        until(lambda here=directory: _empty_and_remove(here), f"{directory} to empty")


def _empty_and_remove(directory):
    kill_all([directory])
    try:
        os.rmdir(directory)
    except OSError:
        return not processes([directory]) and not os.path.exists(directory)
    return True


def _own_cgroup(controller):
    """None if this host has no such hierarchy. The empty name stands for cgroup v2."""
    mount = MOUNT / (controller or ("" if (MOUNT / "cgroup.controllers").exists() else "unified"))
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(",") and mount.is_dir():
            return mount / path.lstrip("/")
    return None
