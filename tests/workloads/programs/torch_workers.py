"""Four training processes with two threads each. Fixed: two with one. Healthy: one with two."""

import multiprocessing

import torch
from common import VARIANT, measure, repeat
from models import trainer

WORKERS, THREADS = {"": (4, 2), "fixed": (2, 1), "healthy": (1, 2), "single": (1, 1)}[VARIANT]


def train(until):
    torch.set_num_threads(THREADS)
    return repeat(trainer(512, 512), until)


with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
    measure(lambda until: sum(pool.map(train, [until] * WORKERS, 1)))
