"""Launching a step's kernels takes longer than running them. Fixed: four times the batch."""

from common import FIXED, GIB, Gpu, burn, measure, repeat

batch = 32 if FIXED else 8
gpu = Gpu(memory=batch * GIB, sms=batch / 64)


def step():
    burn(0.02)
    gpu.compute(batch * 0.0008)


measure(lambda until: batch * repeat(step, until))
