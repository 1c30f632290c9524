"""Keeps the first CUDA device busy for a share of the time: torch_load.py DUTY fp32|tensor"""

import sys
import time

import torch

BURST = 0.02  # seconds of queued work, long enough that launching and waiting are a small part of it


def main(duty, kind):
    torch.set_float32_matmul_precision("highest")  # or FP32 may run on tensor cores, as TF32
    matrix = torch.randn(4096, 4096, device="cuda", dtype=torch.float32 if kind == "fp32" else torch.float16)
    product = torch.empty_like(matrix)

    def burst(count):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(count):
            torch.mm(matrix, matrix, out=product)
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000

    burst(10)
    count = max(1, round(BURST / (burst(10) / 10)))
    print("ready", flush=True)
    began, worked = time.monotonic(), 0.0
    while True:
        worked += burst(count)
        time.sleep(max(0, began + worked / duty - time.monotonic()))


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2])
