"""What really stuck processes are seen to wait for."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from jobwarden.measure.node_look import decode, encode
from jobwarden.model.stuck import NodeLook
from jobwarden.model.units import MIB
from jobwarden.probes import stacks, waits
from jobwarden.probes.headroom import memory_headroom
from jobwarden.probes.look import look_at
from jobwarden.report.glyphs import page
from jobwarden.report.stuck import look_sections
from jobwarden.report.stuck_groups import build_look
from tests.support.needs import need_py_spy
from tests.support.waiting import until

IMPORTS = "import fcntl, multiprocessing, os, select, signal, socket, subprocess, sys, threading, time\n"
SERVER = "s = socket.create_server(('127.0.0.1', 0)); "
PAIR = SERVER + "c = socket.create_connection(s.getsockname()); a = s.accept(); "


@pytest.fixture
def start(tmp_path):
    children = []

    def start(code, name="job.py", **options):
        if not (tmp_path / name).exists():
            (tmp_path / name).write_text(IMPORTS + "print(flush=True)\n" + code + "\n")
        argv = [sys.executable, "-S", name]
        children.append(subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE, process_group=0, **options))
        children[-1].stdout.readline()
        return children[-1].pid

    yield start
    for child in children:
        os.killpg(child.pid, signal.SIGKILL)
        child.communicate(timeout=60)


def look(*roots):
    pids = [pid for root in roots for pid in (root, *(each.pid for each in psutil.Process(root).children(True)))]
    return look_at(pids, 60)


def once(kind, *roots):
    """The processes, once the first is in a wait of this kind."""
    return until(lambda: (seen := look(*roots))[0].threads[0].wait.kind == kind and seen, f"a wait of kind {kind}", 20)


def shown(processes):
    return page(*look_sections(build_look("1", 0, [NodeLook(node="node1", processes=processes)]))).plain


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        (SERVER + "s.accept()", "socket", "for a connection to its port"),
        (SERVER + "s.settimeout(600); s.accept()", "socket", "for a connection to its port"),
        (PAIR + "c.recv(1)", "socket", "waits for 127.0.0.1:"),
        (PAIR + "c.sendall(b'x' * (50 << 20))", "socket", "waits to send to 127.0.0.1:"),
        (PAIR + "select.select([c], [], [])", "socket", "waits for 127.0.0.1:"),
        (PAIR + "e = select.epoll(); e.register(c, select.EPOLLIN); e.poll()", "socket", "waits for 127.0.0.1:"),
        ("subprocess.check_output(['sleep', '600'])", "pipe", "for data on a pipe from sleep "),
        (
            "subprocess.Popen(['sleep', '600'], stdin=-1).stdin.write(b'x' * 999999)",
            "pipe",
            "to write to a full pipe that sleep ",
        ),
        ("os.mkfifo('fifo'); open('fifo')", "pipe", "to open the named pipe fifo"),
        ("a, b = os.openpty(); os.read(b, 1)", "terminal", "for someone to type"),
        ("threading.Event().wait()", "futex", "for a lock, a queue or another thread"),
        ("lock = multiprocessing.Lock(); lock.acquire(); lock.acquire()", "futex", "shared with other processes"),
        ("subprocess.run(['sleep', '600'])", "child", "for a child process"),
        ("time.sleep(600)", "sleep", "sleeps"),
        ("signal.pause()", "signal", "for a signal"),
        ("signal.raise_signal(signal.SIGSTOP)", "stopped", "by a signal"),
        ("while True: pass", "running", "is running"),
    ],
)
def test_each_wait_is_named(start, code, kind, words):
    pid = start(code)
    until(lambda: words in once(kind, pid)[0].threads[0].wait.text, repr(words), 20)


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_a_lock_names_its_file_and_its_holder(start, tmp_path, lock):
    with open(tmp_path / "db", "w") as held:
        getattr(fcntl, lock)(held, fcntl.LOCK_EX)
        (process,) = once("file-lock", start(f"f = open('db', 'w'); fcntl.{lock}(f, fcntl.LOCK_EX)"))
    assert process.threads[0].wait.text.startswith(f"waits for a lock on {tmp_path}/db, held by ")
    assert process.threads[0].wait.text.endswith(f" {os.getpid()}, outside this job")


def test_a_peer_on_the_same_node_is_named(start):
    with socket.create_server(("127.0.0.1", 0)) as server:
        pid = start(f"socket.create_connection({server.getsockname()}).recv(1)")
        with server.accept()[0]:
            once("socket", pid)
            waiter, _ = look_at([pid, os.getpid()], 60)
    assert waiter.threads[0].wait.text.endswith(f" {os.getpid()})")


def test_a_child_that_was_killed_is_shown(start):
    pid = start("p = subprocess.Popen(['sleep', '600']); p.kill(); signal.pause()")
    until(lambda: "It was killed by signal 9." in shown(look(pid)), timeout=20)


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        (
            "a, b = open('db', 'w'), open('db', 'w'); fcntl.flock(a, 2); fcntl.flock(b, 2)",
            "file-lock",
            "/db, which",
        ),
        ("os.read(os.pipe()[0], 1)", "pipe", "pipe"),
        ("threading.Event().wait()", "futex", "lock"),
        (SERVER + "s.accept()", "socket", "connection"),
    ],
)
def test_under_yama_the_kernels_function_still_tells_the_waits_apart(start, monkeypatch, code, kind, words):
    def refuse(path):
        raise PermissionError(path)

    monkeypatch.setattr(waits, "read_file", refuse)  # Yama refuses `syscall`, and leaves `wchan` and `fd`
    (process,) = once(kind, start(code))
    assert words in process.threads[0].wait.text
    assert "ptrace is barred" in " ".join(shown([process]).split())


def test_every_python_thread_has_its_stack(start):
    need_py_spy()
    pid = start("def nap():\n    time.sleep(600)\nt = threading.Thread(target=nap); t.start()\nt.join()")
    text = until(lambda: "job.py:6" in (text := shown(look(pid))) and "job.py:4" in text and text, timeout=20)
    assert "job.py:6\n       > t.join()" in text
    assert "Another thread sleeps on a timer, at job.py:4 in nap." in text


def test_a_file_that_was_edited_since_the_start_is_not_quoted(start, tmp_path):
    need_py_spy()
    pid = start("signal.pause()")
    os.utime(tmp_path / "job.py", (time.time() + 5,) * 2)
    (frame,) = once("signal", pid)[0].threads[0].stack
    assert (frame.line, frame.source) == (3, "")


def test_without_py_spy_the_wait_is_still_given(start, monkeypatch):
    monkeypatch.setattr(stacks, "py_spy", lambda: None)
    text = shown(once("signal", start("signal.pause()")))
    assert "waits for a signal" in text
    assert "py-spy is not installed" in text


def test_the_process_is_not_woken(start):
    pid = start("signal.pause()")
    once("signal", pid)
    before = psutil.Process(pid).num_ctx_switches()
    look(pid)
    assert psutil.Process(pid).num_ctx_switches() == before


def test_a_pool_that_waits_for_a_dead_worker_is_told_from_one_at_work(start):
    need_py_spy()
    pool = "def task(n):\n    if n == 3: {}\nmultiprocessing.Pool(2).map(task, range(8), 1)"
    lost = start(pool.format("signal.raise_signal(9)"), "lost.py")
    slow = start(pool.format("time.sleep(600)"), "slow.py")
    until(lambda: "Most likely a worker died" in " ".join(shown(look(lost)).split()), timeout=30)
    text = until(lambda: "in task" in (text := shown(look(slow))) and text, timeout=30)
    assert "died" not in text
    assert "ODD" not in text


@pytest.mark.parametrize(("ranks", "odd"), [(4, [[1]]), (2, [])])
def test_the_odd_rank_comes_first_if_there_is_a_majority(start, ranks, odd):
    code = "if os.environ['RANK'] == '1':\n    signal.pause()\nthreading.Event().wait()"
    pids = [start(code, env={"RANK": str(rank)}) for rank in range(ranks)]
    for rank, pid in enumerate(pids):
        once("signal" if rank == 1 else "futex", pid)
    groups = build_look("1", 0, [NodeLook(node="node1", processes=look(*pids))]).groups
    assert len(groups) == 2
    assert [[place.rank for place in group.members] for group in groups if group.odd] == odd
    assert groups[0].odd == bool(odd)


def test_a_jobs_text_cannot_drive_the_terminal(start):
    code = "import ctypes; ctypes.CDLL(None).prctl(15, b'\\x1b[2J\\xff)\\n', 0, 0, 0)\n"
    code += "os.mkfifo(name := b'\\x1b]0;x\\x07\\xff'); open(name)  # \x1b[31m \u202e [red]"
    processes = once("pipe", start(code, "\x1b[1A\n.py"))
    text = shown(decode(encode(NodeLook(node="n", processes=processes)).encode())["n"].processes)
    assert "named pipe ?]0;x?" in text
    assert all(line.isprintable() and len(line) <= 80 for line in text.split("\n"))


def test_answers_survive_mixing_and_one_that_is_cut_short_is_left_out(start):
    processes = once("signal", start("signal.pause()"))
    looks = {node: NodeLook(node=node, problem=os.urandom(2000).hex(), processes=processes) for node in "abc"}
    a, b, c = (encode(each).splitlines() for each in looks.values())
    mixed = [line for at in range(20) for lines in (a, ["a prolog's line"], b, c[:-1]) for line in lines[at : at + 1]]
    assert decode("\n".join(mixed).encode()) == {"a": looks["a"], "b": looks["b"]}


def test_headroom_on_cgroup_v2_is_the_least_of_all_levels_and_counts_cache_as_free(tmp_path):
    files = {
        "proc/self/cgroup": "0::/job_1/step_0\n",
        "sys/cgroup.controllers": "",
        "sys/job_1/memory.max": 100 * MIB,
        "sys/job_1/memory.current": 99 * MIB,
        "sys/job_1/memory.stat": f"anon {90 * MIB}\ninactive_file {4 * MIB}\nactive_file {5 * MIB}\n",
        "sys/job_1/step_0/memory.max": "max",
        "sys/job_1/step_0/memory.current": MIB,
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    assert memory_headroom(f"{tmp_path}/proc", f"{tmp_path}/sys") == 10 * MIB
    assert memory_headroom(f"{tmp_path}/none", f"{tmp_path}/sys") is None
