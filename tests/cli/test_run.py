"""`jobwarden run` on real processes."""

import fcntl
import json
import os
import pty
import signal
import socket
import subprocess
import sys

import pytest

from jobwarden.model.units import GIB, MIB
from tests.support.amd import FakeAmdGpus
from tests.support.needs import need, need_py_spy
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
OF_A_JOB = ("CUDA_VISIBLE_DEVICES", "ROCR_", "HIP_", "SLURM", "LSB_")
IN_A_JOB = {
    "SLURM_JOB_ID": "12",
    "SLURMD_NODENAME": "node1",
    "SLURM_CPUS_ON_NODE": "5",
    "SLURM_JOB_CPUS_PER_NODE": "5",
    "SLURM_MEM_PER_CPU": "100",
}
BURN = "import time\nwhile time.process_time() < 0.2: pass"


@pytest.fixture
def run(tmp_path):
    def run(*argv, cpus=None, env=None, flags=(), **options):
        path = tmp_path / "report.json"
        argv = [*RUN, *flags, "--json", path, *(["--cpus", str(cpus)] if cpus else []), "--", *map(str, argv)]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(OF_A_JOB)}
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


def test_on_amd_gpus_it_counts_and_speaks_as_rocm_does(run, tmp_path):
    with FakeAmdGpus(tmp_path / "sys", 3, buses=[3, 2, 1]) as gpus:
        done, report = run(*python(SPIN, 1, 11, 0), env=gpus.env | {"ROCR_VISIBLE_DEVICES": "2"})
        unnamed, _ = run("true", env=gpus.env)
    assert [gpu["gpu"] for gpu in report["gpus"]] == [gpus.uuids[2]]
    assert ids(report)[0] == "running-on-cpu"
    assert b"GPU 2 MI300X" in done.stderr and b"ROCm" in done.stderr and b"CUDA" not in done.stderr
    assert b"ROCR_VISIBLE_DEVICES" in unnamed.stderr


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


@pytest.mark.parametrize("script", ['exec "$@"', '"$@"; sleep 1', '("$@" &) | cat'], ids=["last", "child", "orphan"])
def test_a_spike_of_memory_between_two_samples_is_the_peak(run, script):
    spike = python("import time; time.sleep(3); b'x' * (200 << 20)")
    ballast = b"x" * (300 << 20)  # the kernel hands the mark of a large caller down to `run`
    assert 200 * MIB < run("sh", "-c", script, "sh", *spike)[1]["memory_bytes"] < 250 * MIB < len(ballast)


def test_a_small_command_is_not_charged_with_our_own_memory(run):
    assert run("sleep", "0.5")[1]["memory_bytes"] < 10 * MIB


@pytest.mark.parametrize(
    ("env", "cpus", "memory"),
    [
        (IN_A_JOB, 5, 500 * MIB),
        (IN_A_JOB | {"SLURM_MEM_PER_NODE": "300"}, 5, 300 * MIB),
        (IN_A_JOB | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_CPUS_PER_TASK": "3"}, 3, None),
        ({"LSB_BATCH_JID": "7[1]", "LSB_MCPU_HOSTS": f"elsewhere 9 {socket.gethostname()} 7"}, 7, None),
    ],
)
def test_a_command_is_measured_against_the_job_that_it_runs_in(run, env, cpus, memory):
    _, report = run("true", env=env)
    assert (report["cpus"], report["allocation"]["memory_bytes"], report["scheduler"]) == (cpus, memory, "")
    assert memory in (None, report["memory_limit_bytes"])
    assert run("true", env=env, cpus=1)[1]["cpus"] == 1


@pytest.mark.parametrize("env", [{"SLURM_JOB_ID": "12", "SLURM_CPUS_ON_NODE": "5"}, IN_A_JOB | {"PMI_RANK": "0"}])
def test_a_login_shell_or_one_rank_of_many_does_not_have_the_allocation(run, env):
    assert run("true", env=env)[1]["allocation"] is None


def test_in_a_job_its_gpus_are_diagnosed_and_advice_is_in_the_schedulers_terms(run, tmp_path):
    gpus = FakeGpus(tmp_path / "gpus", count=2)
    done, report = run(*python(SPIN, 1, 11, 0), env=gpus.env | IN_A_JOB | {"SLURM_GPUS_ON_NODE": "2"})
    assert [gpu["gpu"] for gpu in report["gpus"]] == gpus.uuids
    assert b"--gres" in done.stderr
    assert b"CUDA_VISIBLE_DEVICES" not in run("true", env=gpus.env | IN_A_JOB)[0].stderr


@pytest.mark.parametrize(("name", "script"), [("srun", None), ("blaunch", '"$0" 11; true'), ("ssh", '"$0" 11; true')])
def test_work_that_a_launcher_starts_elsewhere_is_unknown_and_not_idle(run, tmp_path, name, script):
    launcher = tmp_path / name
    launcher.symlink_to("/bin/sleep")
    done, report = run(*(("sh", "-c", script, launcher) if script else (launcher, 0)), cpus=4)
    assert (report["cpu_utilization"], report["wasted_cpu_hours"], report["look"]) == (None, None, None)
    assert (report["findings"], report["diagnosed"], report["story"], report["idle_since"]) == ([], False, "", None)
    assert f"unknown: the work ran through {name}".encode() in done.stderr


def test_a_tunnel_beside_the_work_does_not_hide_it(run, tmp_path):
    (tmp_path / "ssh").symlink_to("/bin/sleep")
    _, report = run("sh", "-c", '"$0" 3 & "$@"', tmp_path / "ssh", *python(SPIN, 1, 3, 0))
    assert report["cpu_utilization"] > 0


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
@pytest.mark.parametrize(("argv", "status"), [(["true"], 0), (["sh", "-c", "exit 5"], 5), (["no-such-program"], 127)])
def test_a_stderr_that_cannot_be_written_leaves_the_exit_status(tmp_path, redirection, argv, status):
    path = tmp_path / "report.json"
    done = subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *RUN, "--json", path, *argv], timeout=60)
    assert done.returncode == status
    assert status == 127 or json.loads(path.read_text())["exit_code"] == status


def test_a_full_disk_for_the_json_is_told_and_leaves_the_exit_status():
    done = subprocess.run([*RUN, "--json", "/dev/full", "sh", "-c", "exit 5"], capture_output=True, timeout=60)
    assert done.returncode == 5
    assert b"No space left" in done.stderr


@pytest.mark.parametrize("reader_does", ["read", "close", "nothing"])
def test_a_full_pipe_for_stderr(tmp_path, reader_does):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    os.write(writer, b"x" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    path = tmp_path / "report.json"
    with subprocess.Popen([*RUN, "--json", path, "sh", "-c", "exit 5"], stderr=writer) as process:
        os.close(writer)
        until(lambda: path.exists() and path.read_text())
        os.set_blocking(reader, True)
        with open(reader, "rb") as pipe:
            if reader_does == "read":
                assert b"Machine:" in pipe.read()
            elif reader_does == "nothing":
                process.terminate()
                process.wait(60)
    assert process.returncode == 5


def test_a_command_that_mostly_waits_is_told_where(run, tmp_path):
    need_py_spy()
    script = tmp_path / "nap.py"
    script.write_text("import time\ndef nap():\n    time.sleep(8)\nnap()\n")
    done, report = run(sys.executable, script)
    assert b"nap.py:3 in nap\n       > time.sleep(8)" in done.stderr
    assert report["look"]["groups"][0]["example"]["threads"][0]["wait"]["kind"] == "sleep"
    assert report["nodes"][0]["memory_bytes"] < 30 * MIB
    assert run("sleep", "5", flags=["--no-stacks"])[1]["look"] is None


def test_a_busy_command_is_told_its_hottest_line(run, tmp_path):
    need_py_spy()
    script = tmp_path / "hot.py"
    script.write_text(
        "import time\nwhile time.process_time() < 5:\n    sum(range(1000))\n    sum(n * n for n in range(500_000))\n"
    )
    done, report = run("sh", "-c", '"$@"; true', "sh", sys.executable, script)
    hottest = report["hot_lines"][0]
    assert (hottest["frame"]["line"], hottest["share"] > 0.8, report["look"]) == (4, True, None)
    assert b"sum(n * n for n in range(500_000))" in done.stderr
    assert not any("left" in note for note in report["notes"])
