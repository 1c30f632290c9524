"""A demo job's process: it holds some memory, works once it reads a line, and ends when its input does."""

import select
import sys
import time

data = b"x" * 100_000_000
if sys.stdin.readline():
    while not select.select([sys.stdin], [], [], 0.03)[0]:
        until = time.monotonic() + 0.07
        while time.monotonic() < until:
            pass
