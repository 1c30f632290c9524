import os

import pytest

from jobwarden.model.metrics import Signal
from jobwarden.probes.machine import MachineWatch

CPU = min(os.sched_getaffinity(0))
LAYOUTS = {
    "v2": {
        "proc/self/cgroup": "0::/user/shell\n",
        "sys/fs/cgroup/cgroup.controllers": "cpu memory\n",
        "sys/fs/cgroup/user/shell/cpu.max": "400000 100000\n",
        "sys/fs/cgroup/user/cpu.max": "50000 100000\n",
        "sys/fs/cgroup/user/memory.max": "1000000\n",
    },
    "v1 in a container": {
        "proc/self/cgroup": "4:memory:/docker/abc\n1:cpu,cpuacct:/docker/abc\n0::/\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000000\n",
    },
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def watch(root):
    return MachineWatch(str(root / "proc"), str(root / "sys"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_above_us_counts(tmp_path, layout):
    write(tmp_path, LAYOUTS[layout])
    machine = watch(tmp_path)
    assert (machine.facts().quota_cpus, machine.usable_cpus) == (0.5, 1)
    assert machine.sample()[Signal.MEMORY_LIMIT] == 1000000


def test_steal_and_throttling_count_from_the_start(tmp_path):
    def counters(throttled, user, stolen):
        return {
            "sys/fs/cgroup/user/cpu.stat": f"throttled_usec {throttled}\n",
            "proc/stat": f"cpu{CPU} {user} 0 0 0 0 0 0 {stolen} 0 0\n",
        }

    facts = {f"sys/devices/system/cpu/cpu{CPU}/cpufreq/scaling_governor": "powersave\n"}
    facts |= {f"sys/devices/system/node/node{number}/cpulist": "" for number in (0, 1)}
    write(tmp_path, LAYOUTS["v2"] | facts | counters(5_000_000, 1000, 9000))
    machine = watch(tmp_path)
    write(tmp_path, counters(7_000_000, 1075, 9025))
    assert machine.sample()[Signal.CPU_THROTTLED] == 2
    assert (machine.facts().steal, machine.facts().governor, machine.facts().numa_nodes) == (0.25, "powersave", 2)


def test_what_cannot_be_read_is_unknown(tmp_path):
    facts = watch(tmp_path).facts()
    assert (facts.quota_cpus, facts.numa_nodes, facts.governor, facts.steal) == (None, None, None, None)
