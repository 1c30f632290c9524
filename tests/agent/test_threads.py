import os
import subprocess
import time

import pytest

from jobwarden.model.metrics import Signal
from jobwarden.probes.threads import ThreadWatch
from tests.support.waiting import until


def test_real_workers_pinned_to_one_cpu_queue_for_it():
    workers = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(3)]
    try:
        pids, watch = [worker.pid for worker in workers], ThreadWatch()
        for pid in pids:
            os.sched_setaffinity(pid, [min(os.sched_getaffinity(0))])
        until(lambda: watch.sample(pids, time.monotonic()).get(Signal.RUN_QUEUE_WAIT, 0) > 1)
        until(lambda: watch.sample(pids, time.monotonic())[Signal.RUNNABLE_THREADS] == 3)
        waited = watch.sample(pids, time.monotonic())
        assert waited[Signal.AFFINITY] == 1
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    after = watch.sample(pids, time.monotonic())
    assert after[Signal.RUN_QUEUE_WAIT] == waited[Signal.RUN_QUEUE_WAIT]
    assert Signal.RUNNABLE_THREADS not in after


def test_io_wait_and_the_jobs_share_of_steal(tmp_path):
    thread = tmp_path / "5000001/task/5000001"
    thread.mkdir(parents=True)
    watch = ThreadWatch(str(tmp_path))
    for now, ran, state, busy, steal in ((100, 1, "S", 1000, 0), (110, 5, "D", 3000, 500)):
        (thread / "schedstat").write_text(f"{ran}000000000 0 1\n")
        (thread / "stat").write_text(f"5000001 (x) R (y) {state} 1\n")
        (tmp_path / "stat").write_text(f"cpu  {busy} 0 0 9999 0 0 0 {steal} 0 0\ncpu0 1\n")
        values = watch.sample([5000001], now)
    assert values[Signal.IO_WAIT] == 10
    assert values[Signal.CPU_STEAL] == pytest.approx(1)


def test_without_scheduler_statistics_the_wait_is_unknown(tmp_path):
    (thread := tmp_path / "5000001/task/5000001").mkdir(parents=True)
    (thread / "stat").write_text("5000001 (x) R 1\n")
    assert ThreadWatch(str(tmp_path)).sample([5000001], 1) == {Signal.IO_WAIT: 0, Signal.RUNNABLE_THREADS: 1}
