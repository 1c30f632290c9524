"""A DataLoader decodes in the main process. Fixed: two workers. Healthy: samples that are quick to decode."""

from common import FIXED, GIB, VARIANT, Gpu, measure
from models import Samples, train_on

samples = Samples(decode=0.0002 if VARIANT == "healthy" else 0.0016)
workers = 2 if FIXED or VARIANT == "healthy" else 0
measure(lambda until: train_on(Gpu(memory=5 * GIB), samples, until, workers=workers))
