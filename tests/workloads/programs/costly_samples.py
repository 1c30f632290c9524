"""Two loader workers fill both CPUs with decoding. Fixed: the data was decoded ahead of the run."""

from common import FIXED, Gpu, measure
from models import Samples, train_on

measure(lambda until: train_on(Gpu(), Samples(decode=0 if FIXED else 0.01), until, workers=2))
