"""What the agent adds for a job with no GPU, so that idle CPUs are not taken for an idle job."""

import contextlib
import os
import shutil
import socket

import pytest

from jobwarden.model.metrics import Signal
from tests.support.paper_node import UID

DOCKER = "system.slice/docker-0123abcd.scope"


def set_process(node, pid, *, state="S", own=0, children=0):
    started = (node.dir / f"proc/{pid}/stat").read_text().split()[-2]
    ticks = os.sysconf("SC_CLK_TCK")
    stat = f"{pid} (a) {state} {'0 ' * 10}{own * ticks} 0 {children * ticks} 0 {'0 ' * 4}{started} 0\n"
    node.write(f"proc/{pid}/stat", stat)
    node.write(f"proc/{pid}/task/{pid}/stat", stat)
    node.write(f"proc/{pid}/task/{pid}/schedstat", f"{int(node.clock.monotonic())}000000000 0 9\n")


@pytest.fixture
def notebook(node):
    node.write("proc/1/stat", f"1 (init) S {'0 ' * 18}0 0\n")
    pid = node.submit(1, age=500)
    node.submit(2, [0], age=500)
    node.start()
    node.wait(3)
    return pid


def test_a_wait_for_io_counts_in_every_round_and_over_a_restart(node, notebook):
    assert node.wait().value(Signal.BLOCKED, jobid=1) == 0
    set_process(node, notebook, state="D")
    before = node.wait(30).value(Signal.BLOCKED, jobid=1)
    assert [node.wait().value(Signal.BLOCKED, jobid=1) - before for _ in range(3)] == [1, 2, 3]
    assert node.start().value(Signal.BLOCKED, jobid=1) >= before + 3
    set_process(node, notebook, state="S")
    assert node.wait(31).value(Signal.BLOCKED, jobid=1) == node.wait(5).value(Signal.BLOCKED, jobid=1)


def test_a_wait_that_adds_nothing_to_the_load_counts_too(node, notebook):
    set_process(node, notebook, state="I")  # as in Lustre's client
    before = node.wait(30).value(Signal.BLOCKED, jobid=1)
    assert node.wait(5).value(Signal.BLOCKED, jobid=1) == before + 5


def test_time_in_which_the_agent_was_down_is_not_taken_for_idle(node, notebook):
    for total in (600, 1200):
        node.clock.advance(600)
        node.start()
        assert node.wait(3).value(Signal.OUTSIDE_CPU, jobid=1) == total
    node.clock.advance(5)
    node.start()
    assert node.wait(3).value(Signal.OUTSIDE_CPU, jobid=1) == 1200


def test_a_job_with_gpus_has_neither_series(node, notebook):
    page = node.wait()
    assert [page.value(signal, jobid=2) for signal in (Signal.BLOCKED, Signal.OUTSIDE_CPU)] == [None, None]


@pytest.mark.parametrize(
    ("cgroup", "uid", "age", "counted"),
    [
        ("user.slice/session-4.scope", UID, 0, 7),
        ("user.slice/session-4.scope", UID, 9000, 7),
        (DOCKER, 0, 0, 7),
        (DOCKER, 0, 9000, 0),
        ("system.slice/cron.service", 0, 0, 0),
        ("user.slice/session-5.scope", UID + 1, 0, 0),
    ],
)
def test_the_owners_processes_and_new_containers_may_work_for_it(node, notebook, cgroup, uid, age, counted):
    pid = node.spawn(cgroup, uid=uid, age=age)
    set_process(node, pid)
    node.wait()
    set_process(node, pid, own=3, children=4)
    assert node.wait(10).value(Signal.OUTSIDE_CPU, jobid=1) == counted
    shutil.rmtree(node.dir / f"proc/{pid}")
    assert node.wait().value(Signal.OUTSIDE_CPU, jobid=1) == counted


def test_the_owners_other_job_is_not_outside_and_a_wait_outside_counts(node, notebook):
    set_process(node, node.submit(3), own=50)
    assert node.wait(5).value(Signal.OUTSIDE_CPU, jobid=1) == 0
    set_process(node, node.spawn("user.slice/session-4.scope"), state="D")
    assert node.wait(5).value(Signal.OUTSIDE_CPU, jobid=1) == 5


def test_both_are_unknown_where_proc_hides_processes(node, notebook):
    shutil.rmtree(node.dir / "proc/1")
    shutil.rmtree(node.dir / f"proc/{notebook}/task")
    page = node.wait(31)
    assert [page.value(signal, jobid=1) for signal in (Signal.BLOCKED, Signal.OUTSIDE_CPU)] == [None, None]


@contextlib.contextmanager
def connection(uid, host):
    """A real one, whose first end belongs to that user."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with server, socket.create_connection(server.getsockname()[:2], timeout=5) as own, server.accept()[0] as other:
        os.fchown(own.fileno(), uid, -1)
        yield own, other


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a socket to another user")
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("download", [True, False])
@pytest.mark.parametrize(("uid", "size", "counted"), [(UID, 30_000, 2), (UID, 3_000, 0), (UID + 1, 30_000, 0)])
def test_a_slow_transfer_is_not_idle_but_a_heartbeat_is(node, notebook, host, download, uid, size, counted):
    with connection(uid, host) as (own, other):
        sender, receiver = (other, own) if download else (own, other)
        for total in (counted, 2 * counted):
            sender.sendall(bytes(size))
            with receiver.makefile("rb") as received:
                received.read(size)
            receiver.sendall(b"k")  # carries the acknowledgement
            sender.recv(1)
            assert node.wait(2).value(Signal.OUTSIDE_CPU, jobid=1) == pytest.approx(total, abs=counted / 2)
        before = node.wait().value(Signal.OUTSIDE_CPU, jobid=1)
        assert node.wait(20).value(Signal.OUTSIDE_CPU, jobid=1) == before


def test_it_is_unknown_where_the_kernel_does_not_list_sockets(node, notebook, monkeypatch):
    monkeypatch.setattr("jobwarden.probes.sockets._BY_FAMILY", 99)
    assert node.wait().value(Signal.OUTSIDE_CPU, jobid=1) is None


@pytest.mark.parametrize(
    ("state", "ran", "queued", "counted"), [("R", 0.005, 0.995, 5), ("R", 0.9, 0.1, 0), ("S", 0.001, 0.03, 0)]
)
def test_a_thread_that_is_starved_of_cpu_is_not_idle(node, notebook, state, ran, queued, counted):
    set_process(node, notebook, state=state)
    for minutes in (1, 2):
        times = (int((2 + share * 60 * minutes) * 1e9) for share in (ran, queued))
        node.write(f"proc/{notebook}/task/{notebook}/schedstat", "{} {} 9\n".format(*times))
        before = node.wait(30).value(Signal.BLOCKED, jobid=1)
    node.write(
        f"proc/{notebook}/task/{notebook}/schedstat",
        f"{int((2 + ran * 180) * 1e9)} {int((2 + queued * 180) * 1e9)} 9\n",
    )
    assert node.wait(5).value(Signal.BLOCKED, jobid=1) == before + counted
