"""`jobwarden run` on real processes."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from jobwarden.model.units import GIB, MIB
from tests.support.needs import need
from tests.support.nvml import FakeGpus
from tests.support.waiting import until

RUN = [sys.executable, "-m", "jobwarden", "run"]
SPIN = """
import os, sys, time
workers, seconds, pinned = map(int, sys.argv[1:])
if pinned:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
end = time.monotonic() + seconds
first = all(os.fork() for _ in range(workers - 1))
while time.monotonic() < end:
    pass
"""
BURN = "import time\nwhile time.process_time() < 0.2: pass"


@pytest.fixture
def run(tmp_path):
    def run(*argv, cpus=None, env=None, **options):
        path = tmp_path / "report.json"
        argv = [*RUN, "--json", path, *(["--cpus", str(cpus)] if cpus else []), "--", *map(str, argv)]
        inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        done = subprocess.run(argv, capture_output=True, timeout=120, env=inherited | (env or {}), **options)
        return done, json.loads(path.read_text() or "null")

    return run


def python(code, *arguments):
    return [sys.executable, "-Sc", code, *arguments]


def ids(report):
    return [finding["id"] for finding in report["findings"]]


def test_input_output_and_exit_status_pass_through(run):
    done, report = run("sh", "-c", "cat; echo oops >&2; exit 7", input=b"\xff\x00data")
    assert (done.returncode, done.stdout, report["state"]) == (7, b"\xff\x00data", "FAILED")
    assert done.stderr.startswith(b"oops\n")
    assert b"physical cores" in done.stderr
    assert b"\x1b" not in done.stderr
    assert report["machine"]["affinity_cpus"] == len(os.sched_getaffinity(0))
    assert report["findings"] == []


def test_arguments_and_open_files_pass_through(run):
    reader, writer = os.pipe()
    done, _ = run(
        *python("import os, sys; os.write(int(sys.argv[1]), os.fsencode(sys.argv[2]))", writer, "--cpus \udcff"),
        pass_fds=[writer],
    )
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert (done.returncode, pipe.read()) == (0, b"--cpus \xff")


def test_the_command_starts_with_the_signal_handling_that_it_would_have_had(run):
    argv = ["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]

    def standard_signals(output):  # the C library keeps two of the higher ones to itself
        return [int(mask, 16) & 0x7FFFFFFF for mask in output.split()[1::2]]

    assert standard_signals(run(*argv)[0].stdout) == standard_signals(subprocess.check_output(argv, timeout=60))


@pytest.mark.parametrize(("program", "status"), [("no-such-program", 127), ("/", 126), ("", 2)])
def test_a_command_that_cannot_start(run, program, status):
    done, _ = run(program)
    assert (done.returncode, done.stderr.count(b"\n")) == (status, 1)


def test_a_report_file_that_cannot_be_written_is_refused_before_the_command_runs(tmp_path):
    argv = [*RUN, "--json", tmp_path / "no/such", "touch", tmp_path / "ran"]
    assert subprocess.run(argv, capture_output=True, timeout=60).returncode == 2
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("trap", "status"), [("trap 'exit 9' TERM; ", 9), ("", 143)])
def test_a_signal_reaches_the_command_and_the_report_still_follows(trap, status):
    argv = [*RUN, "sh", "-c", f"{trap}echo ready; while :; do sleep 0.1; done"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert b"Machine:" in process.communicate(timeout=60)[1]
    assert process.returncode == status


def test_ctrl_c_arrives_once_and_stops_a_shell_loop():
    code = """
import signal
signal.signal(2, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_BLOCK, {2})
print("ready", flush=True)
signal.sigwait({2})
print("twice" if signal.sigtimedwait({2}, 2) else "once", flush=True)
signal.pthread_sigmask(signal.SIG_UNBLOCK, {2})
signal.raise_signal(2)
"""
    keyboard, terminal = pty.openpty()
    argv = ["setsid", "--ctty", *RUN, *python(code)]
    with subprocess.Popen(argv, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        output, report = process.communicate(timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert (output, process.returncode) == (b"once\n", -signal.SIGINT)
    assert b"CANCELLED" in report


def test_short_lived_and_orphaned_children_are_counted(run):
    # `cat` ends when the orphans, which hold its pipe, have ended.
    script = 'for i in 1 2 3; do "$@"; ("$@" &) done | cat'
    _, report = run("sh", "-c", script, "sh", *python(BURN))
    assert 1.15 <= report["cpu_seconds"] < 1.7


def test_memory_that_workers_share_is_counted_once(run):
    code = "import os, time\ndata = b'x' * (100 << 20)\nos.fork(); os.fork(); time.sleep(4)"
    assert 90 * MIB < run(*python(code))[1]["memory_bytes"] < 250 * MIB


def test_eight_workers_pinned_to_one_cpu_are_oversubscribed(run):
    done, report = run(*python(SPIN, 8, 11, 1), cpus=1)
    assert ids(report)[0] == "oversubscribed"
    assert b"OMP_NUM_THREADS" in done.stderr


@pytest.mark.parametrize(("workers", "cpus", "found"), [(2, 1, ["exceeds-cpus"]), (1, 2, ["serial-code"]), (2, 2, [])])
def test_workers_against_the_cpus_meant(run, workers, cpus, found):
    need(len(os.sched_getaffinity(0)) >= 2, "two CPUs")
    _, report = run(*python(SPIN, workers, 11, 0), cpus=cpus)
    assert [name for name in ids(report) if name not in ("cpu-steal", "cpu-throttled", "crowded-node")] == found


def test_only_the_gpu_that_the_command_is_on_is_reported(tmp_path):
    gpus = FakeGpus(tmp_path / "gpus", count=3)
    gpus.set(0, utilization=100, memory=70 * GIB, pids=[os.getpid()])
    path = tmp_path / "report.json"
    argv = [*RUN, "--json", path, "sh", "-c", "echo $$; read go; sleep 4; touch $0; read go", tmp_path / "worked"]
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"} | gpus.env
    gpus.set(1, utilization=80)
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, bufsize=0) as process:
        gpus.set(1, memory=8 * GIB, pids=[int(process.stdout.readline())])
        process.stdin.write(b"\n")
        until((tmp_path / "worked").exists)
        process.communicate(b"\n", timeout=60)
    (gpu,) = json.loads(path.read_text())["gpus"]
    assert (gpu["gpu"], gpu["shared"]) == (gpus.uuids[1], False)
    assert gpu["utilization"] == pytest.approx(0.8, abs=0.1)


def test_a_named_gpu_is_diagnosed_although_it_was_never_opened(run, tmp_path):
    gpus = FakeGpus(tmp_path / "gpus", count=2)
    _, report = run(*python(SPIN, 1, 11, 0), env=gpus.env | {"CUDA_VISIBLE_DEVICES": "1"})
    assert [gpu["gpu"] for gpu in report["gpus"]] == [gpus.uuids[1]]
    assert ids(report)[0] == "running-on-cpu"
    done, report = run("true", env=gpus.env)
    assert report["gpus"] == []
    assert b"CUDA_VISIBLE_DEVICES" in done.stderr


@pytest.mark.parametrize(
    ("script", "ending", "told"),
    [
        ("exit 0", (0, None), None),
        ("exit 3", (3, None), b"exit code 3"),
        ("kill -9 $$", (None, 9), b"signal 9 (SIGKILL)"),
    ],
)
def test_the_report_tells_how_the_command_ended(run, script, ending, told):
    done, report = run("sh", "-c", script)
    assert (report["exit_code"], report["exit_signal"]) == ending
    assert b"Ended with " + told in done.stderr if told else b"Ended with" not in done.stderr
