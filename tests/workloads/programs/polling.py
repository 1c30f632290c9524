"""Looks for its workers' results twice a second. Fixed: it waits for them."""

import multiprocessing
import time

from common import FIXED, burn, measure, repeat


def step():
    results = pool.map_async(burn, [0.01] * 2)
    while not FIXED and not results.ready():
        time.sleep(0.5)
    results.wait()


with multiprocessing.get_context("fork").Pool(2) as pool:
    measure(lambda until: repeat(step, until))
