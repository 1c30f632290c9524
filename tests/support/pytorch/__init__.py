"""A Python that has a stand-in for PyTorch and no jobwarden. Its work shows on a stand-in GPU.

with FakeTorch(directory, gpus, 0) as torch:
    run("jobwarden", "gpus", "verify", "--python", torch.python)
"""

import shlex
import sys
import threading
from pathlib import Path


class FakeTorch:
    """`which` is the GPU of `gpus` that it runs on, and `count` how many it sees. With `silent`, no work shows."""

    def __init__(self, directory, gpus=None, which=0, *, count=1, silent=False):
        self.directory, self.python = directory, directory / "python"
        self.pid = None  # of the load, once it runs
        self._gpus, self._which, self._silent = gpus, which, silent
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._follow, daemon=True)
        directory.mkdir()
        directory.chmod(0o777)
        (directory / "count").write_text(str(count))
        variables = f"STAND_IN_GPU={directory}", f"PYTHONPATH={Path(__file__).parent}"
        self.python.write_text(f'#!/bin/sh\nexec {shlex.join(["env", *variables, sys.executable])} -BS "$@"\n')
        self.python.chmod(0o755)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _follow(self):
        shown, file = 0.0, self.directory / "done"
        while not self._stop.wait(0.2):
            if not file.exists():
                continue
            pid, done = file.read_text().split()
            if self.pid is None:
                self.pid = int(pid)
                self._gpus.set(self._which, pids={self.pid: 1 << 30}, memory=1 << 30)
                (self.directory / "seen").touch()
            if float(done) > shown and not self._silent:
                self._gpus.work(self._which, float(done) - shown)
            shown = float(done)
