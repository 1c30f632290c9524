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
        assert watch.is_blocked
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    after = watch.sample(pids, time.monotonic())
    assert after[Signal.RUN_QUEUE_WAIT] == waited[Signal.RUN_QUEUE_WAIT]
    assert Signal.RUNNABLE_THREADS not in after
    assert not watch.is_blocked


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


def paper_job(root, threads, others=0):
    """The growth in 10 s of this process, whose threads each ran, queued, were given a CPU, and mostly slept or not."""
    watch, cpus = ThreadWatch(str(root)), os.sched_getaffinity(0)
    for age in (0, 1):
        for tid, (ran, queued, turns, sleeps) in enumerate(threads, 5_000_001):
            thread = root / f"7/task/{os.getpid() if tid == 5_000_001 else tid}"
            thread.mkdir(parents=True, exist_ok=True)
            (thread / "schedstat").write_text(f"{1 + int(age * ran * 1e9)} {int(age * queued * 1e9)} {age * turns}\n")
            (thread / "stat").write_text("7 (x) S 1\n")
            switches = f"voluntary_ctxt_switches:\t{90 * sleeps}\nnonvoluntary_ctxt_switches:\t10\n"
            (thread / "status").write_text(f"Name:\tx\n{switches}x86_Thread_features:\t\n")
        rows = "".join(f"cpu{cpu} {age * others * 100} 0 0 9999 0 0 0 0\n" for cpu in (*sorted(cpus), max(cpus) + 1))
        (root / "stat").write_text(f"cpu  99999 0 0 9999 0 0 0 0\n{rows}")
        values = watch.sample([7], 100 + 10 * age)
    return values


def test_wanted_time_leaves_out_the_wait_for_a_cpu(tmp_path):
    values = paper_job(tmp_path, [(2.5, 7.5, 9, False), (1, 5, 9, True)], others=8)
    assert (values[Signal.CPU_WANTED], values[Signal.BUSIEST_THREAD]) == pytest.approx((12, 10))
    assert values[Signal.WORKING_PROCESSES] == 1
    assert values[Signal.AFFINITY_BUSY] == 8 * len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("threads", "handovers"),
    [
        ([(5, 0, 1000, True)] * 2, 1800),
        ([(2.5, 4.4, 1000, True)] * 2, 1800),
        ([(5, 0, 1000, False)] * 2, 0),
        ([(2.5, 7.5, 1000, True)] * 2, 0),
        ([(0.2, 1, 9000, True)] * 16, 0),
        ([(9, 0, 1000, True), (0.5, 0, 9000, True)], 0),
    ],
    ids=["take turns", "on a crowded node", "preempted", "never asleep", "wait for the network", "a helper"],
)
def test_only_threads_that_take_turns_hand_over(tmp_path, threads, handovers):
    assert paper_job(tmp_path, threads)[Signal.THREAD_HANDOVERS] == handovers
