"""Two workers of the standard library's pools: `threads`, processes `pinned` to one CPU by their parent, or processes.

`compress` gives the threads work that lets go of the GIL.
"""

import os
import zlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

from common import VARIANT, measure, python_work, repeat

if VARIANT == "pinned":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
step = partial(zlib.compress, os.urandom(1 << 20)) if VARIANT == "compress" else python_work
if __name__ == "__main__":
    with (ThreadPoolExecutor if VARIANT in ("threads", "compress") else ProcessPoolExecutor)(2) as pool:
        measure(lambda until: sum(pool.map(repeat, [step] * 2, [until] * 2)))
