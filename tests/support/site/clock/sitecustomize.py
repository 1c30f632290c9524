"""On a daemon's PYTHONPATH, this moves its wall clock by the seconds in the file that CLOCK_OFFSET_FILE names."""

import os
import time

_real = time.time


def _stepped():
    with open(os.environ["CLOCK_OFFSET_FILE"]) as file:
        return _real() + float(file.read())


if "CLOCK_OFFSET_FILE" in os.environ:
    time.time = _stepped
