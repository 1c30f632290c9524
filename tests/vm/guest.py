"""The emulated guest, and what is carried into it."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
PATIENCE = 1500  # emulation is some 20 times slower than the host


class Guest:
    def __init__(self, directory):
        self.directory = directory  # /mnt in the guest
        self._names = (f"{os.getpid()}-{number:04}" for number in itertools.count())

    def attempt(self, script):
        """Runs bash as root. `as ana COMMAND` runs a command as that user."""
        stem = self.directory / "inbox" / next(self._names)
        prelude = 'as() { setpriv --reuid "$1" --regid "$1" --init-groups env -C /var/tmp HOME=/var/tmp "${@:2}"; }'
        stem.write_text(f"{prelude}\nexport LANG=C.UTF-8\n{script}\n")
        stem.rename(stem.with_suffix(".sh"))
        status = stem.with_suffix(".status")
        code = until(lambda: status.exists() and status.read_text(), f"the guest to run {script}", PATIENCE)
        out, err = (stem.with_suffix(suffix).read_text() for suffix in (".out", ".err"))
        for path in stem.parent.glob(f"{stem.name}.*"):  # the guest lists the inbox all the time
            path.unlink()
        return subprocess.CompletedProcess(script, int(code), out, err)

    def run(self, script):
        result = self.attempt(script)
        assert result.returncode == 0, f"{script}\n{result.stdout}\n{result.stderr}"
        return result.stdout.strip()

    def until(self, script, timeout=600):
        """Polls gently, since each try takes the guest's CPU from the daemons."""
        return until(lambda: self.attempt(script).returncode == 0 or time.sleep(3), script, timeout)

    def show(self, unit, name):
        return self.run(f"systemctl show --value --property={name} {unit}")

    def add_packages(self, *names):
        """Into /opt/tools, for the guest's Python. The host unpacks them, which is quicker."""
        python = self.run("python3 -c 'import sys; print(*sys.version_info[:2], sep=\".\")'")
        target = self.directory / "tools"
        shutil.rmtree(target, ignore_errors=True)
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
        command += [f"--python-version={python}", "--platform=manylinux2014_x86_64", "--platform=manylinux_2_28_x86_64"]
        command += ["-c", ROOT / "deploy/ansible/requirements.txt", "-c", ROOT / "constraints.txt"]
        subprocess.run([*command, "--target", target, *names], check=True, timeout=600)
        shutil.make_archive(target, "tar", target)
        self.run("mkdir -p /opt/tools; tar -xf /mnt/tools.tar -C /opt/tools")


@contextmanager
def booted(directory):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    with subprocess.Popen([Path(__file__).with_name("slurm-vm"), directory]) as machine:
        try:
            until(lambda: (directory / "ready").exists() or machine.poll() is not None, "the guest", PATIENCE)
            assert machine.poll() is None, f"the guest ended: see {directory}"
            yield Guest(directory)
        finally:
            machine.send_signal(signal.SIGTERM)
