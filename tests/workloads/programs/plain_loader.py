"""Waits for each batch, and only then gives it to the GPU."""

import time

from common import GIB, Gpu, measure, repeat

gpu = Gpu(memory=5 * GIB)


def step():
    time.sleep(0.12)
    gpu.compute(0.03)


measure(lambda until: repeat(step, until))
