"""A DataLoader waits 4 ms for each sample, in the main process. Fixed: six workers."""

from common import FIXED, GIB, Gpu, measure
from models import Samples, train_on

measure(lambda until: train_on(Gpu(memory=5 * GIB), Samples(fetch=0.004), until, workers=6 if FIXED else 0))
