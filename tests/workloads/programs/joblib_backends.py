"""Python code under joblib's threads. Fixed: its processes. Healthy: NumPy, which lets go of the GIL, under threads."""

from common import FIXED, VARIANT, measure, python_work, repeat
from joblib import Parallel, delayed

step = python_work
if VARIANT == "healthy":
    import numpy

    step = numpy.random.default_rng(0).random(2_000_000).argsort

parallel = Parallel(n_jobs=2, backend="loky" if FIXED else "threading")
measure(lambda until: sum(parallel(delayed(repeat)(step, until) for _ in range(2))))
