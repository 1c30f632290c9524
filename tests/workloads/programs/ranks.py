"""Data-parallel training on two GPUs. `alone` starts one rank as the whole world, and `missing` one of two."""

import datetime
import multiprocessing
import os
import sys
import tempfile
import time

import torch
from common import VARIANT, Gpu, measure
from torch import distributed

WORLD = 1 if VARIANT == "alone" else 2
STARTED = 1 if VARIANT == "missing" else WORLD


def train(rank, meeting, until):
    gpu, gradients, steps = Gpu(rank), torch.zeros(1000), 0
    patience = datetime.timedelta(seconds=until - time.monotonic() + 3)
    try:
        distributed.init_process_group("gloo", meeting, patience, WORLD, rank)
    except RuntimeError:
        return 0
    while not gradients[0]:  # the ranks agree on when to stop
        gpu.compute(0.2)
        gradients[0] = time.monotonic() >= until
        distributed.all_reduce(gradients)
        steps += 1
    return steps


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("fork").Pool(STARTED) as pool:
    meeting = f"file://{folder}/ranks"
    measure(lambda until: sum(pool.starmap(train, [(rank, meeting, until) for rank in range(STARTED)])))
sys.exit(STARTED < WORLD)
