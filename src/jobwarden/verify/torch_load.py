"""Keeps a GPU busy for a share of the time, and times that work on the GPU's own clock.

It runs in the site's Python, which has PyTorch and may lack jobwarden and be as old as 3.8. Its argument is the type of
the numbers. Each line of its input is a duty, from 0 to 1, and a number of seconds.
"""

import json
import os
import sys
import time

import torch

SIZE = 8192  # one product takes a millisecond or more, so the gaps between kernels are a small part of a burst
BURST = 0.02  # seconds of queued work, well under the shortest sample period of a driver


def say(**fields: object) -> None:
    print("\njobwarden:" + json.dumps(fields), flush=True)


def main(dtype: str) -> None:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    facts = {"torch": str(torch.__version__), "gpus": gpus, "pid": os.getpid()}
    if gpus != 1:
        say(**facts)
        return
    if dtype == "float32":  # or it may run on tensor cores, as TF32; PyTorch before 1.12 lacks this call
        torch.set_float32_matmul_precision("highest")
    matrix = torch.randn(SIZE, SIZE, device="cuda", dtype=getattr(torch, dtype))
    product = torch.empty_like(matrix)

    def burst(count: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(count):
            torch.mm(matrix, matrix, out=product)
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    burst(3)  # loads the kernels
    count = max(1, round(BURST / (burst(5) / 5)))
    say(**facts, uuid=str(getattr(torch.cuda.get_device_properties(0), "uuid", "")))  # older releases have none
    for line in sys.stdin:
        duty, seconds = map(float, line.split())
        began, busy = time.monotonic(), 0.0
        while time.monotonic() - began < seconds:
            if duty:
                busy += burst(count)
            next_burst = min(busy / duty, seconds) if duty else seconds
            time.sleep(max(began + next_burst - time.monotonic(), 0))
        say(busy=busy)


if __name__ == "__main__":
    main(sys.argv[1])
