"""The model was never moved to the GPU. Fixed: it was, and the stand-in takes a fifth of the time."""

import time

import torch
from common import FIXED, Gpu, measure, repeat
from models import trainer

torch.set_num_threads(1)
step = trainer(1024, 4096)
if FIXED:
    began = time.thread_time()
    step()
    seconds, gpu = (time.thread_time() - began) / 5, Gpu()
    measure(lambda until: repeat(lambda: gpu.compute(seconds), until))
else:
    measure(lambda until: repeat(step, until))
