"""Runs gzip over and over, two at a time. Most start and end between two samples."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from common import measure, repeat

DATA = os.urandom(4 << 20)


def step():
    subprocess.run(["gzip"], input=DATA, stdout=subprocess.DEVNULL, check=True, timeout=60)


with ThreadPoolExecutor(2) as pool:
    measure(lambda until: sum(pool.map(repeat, [step] * 2, [until] * 2)))
