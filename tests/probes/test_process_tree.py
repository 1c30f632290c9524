import subprocess
import sys

from jobwarden.model.metrics import Signal
from jobwarden.probes.process_tree import ProcessTree

PARENT_THAT_NEVER_WAITS = """
import os, signal, sys, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(2):
    if not os.fork():
        while time.process_time() < 0.3:
            pass
        print(flush=True)
        os.read(0, 1)
        os._exit(0)
    try:
        os.wait()
    except ChildProcessError:
        pass
"""


def test_children_that_nobody_waits_for_stay_counted_and_so_does_a_tree_that_has_ended():
    argv = [sys.executable, "-Sc", PARENT_THAT_NEVER_WAITS]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as parent:
        tree = ProcessTree(parent.pid)
        for _ in range(2):
            parent.stdout.readline()
            values = tree.sample()
            assert (values[Signal.PROCESSES], tree.pids[0]) == (2, parent.pid)
            parent.stdin.write(b"x")
    assert 0.55 <= values[Signal.CPU] < 0.9
    assert tree.sample() == {Signal.CPU: values[Signal.CPU], Signal.PROCESSES: 0}
