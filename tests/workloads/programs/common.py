"""What the programs share. Each takes its variant as an argument, and prints how much it did in a second."""

import json
import os
import sys
import time

VARIANT = sys.argv[1] if sys.argv[1:] else ""
FIXED = VARIANT == "fixed"
GIB = 1 << 30


def deadline():
    """When to stop work that starts now. `jobwarden run` diagnoses a command after 10 s of work."""
    return time.monotonic() + 10.5


def repeat(step, until):
    """Returns how often `step` was called."""
    count = 0
    while time.monotonic() < until:
        step()
        count += 1
    return count


def measure(work):
    """`work` takes the deadline, and returns how much it did."""
    began = time.monotonic()
    done = work(deadline())
    say(done=done, rate=done / (time.monotonic() - began))


def say(**facts):
    os.write(1, json.dumps(facts).encode() + b"\n")


def python_work(size=20_000):
    return sum(number * number % 7 for number in range(size))


def burn(seconds):
    """Computes for so much CPU time, so that a program's mix is the same on any processor."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        python_work(200)


class Gpu:
    """Kernels are sleeps. Their share of the time is printed, for the harness to pass to the stand-in driver."""

    def __init__(self, index=0, memory=40 * GIB, *, sms=0.8):
        self._index, self._memory, self._sms = index, memory, sms
        self._since, self._busy = time.monotonic(), 0.0
        self.show(0)

    def compute(self, seconds):
        time.sleep(seconds)
        self._busy += seconds
        if (spent := time.monotonic() - self._since) >= 0.25:
            self.show(self._busy / spent)
            self._since, self._busy = self._since + spent, 0.0

    def show(self, use, **more):
        profile = {"sm": 100 * use * self._sms}
        say(gpu=self._index, utilization=100 * use, memory=self._memory, pids=[os.getpid()], profile=profile, **more)
