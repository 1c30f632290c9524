"""`gpus verify` as ordinary jobs on real Slurm. They all run side by side, on a node of each vendor."""

import json
import shlex
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.amd import FakeAmdGpus
from tests.support.playback import play_and_check
from tests.support.pytorch import FakeTorch
from tests.support.site import SlurmSite
from tests.support.site.daemon import JOBWARDEN
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

GRES_CONF = """NodeName=node1 Name=gpu Type=h100 File=/dev/nvidia[0-7]
NodeName=node2 Name=gpu Type=h100 File=/dev/dri/renderD[128-135]"""
LOADS = ["load 5%", "load 15%", "load 50%", "load 100%"]


@pytest.fixture(scope="module")
def site():
    with SlurmSite(nodes=("node1", "node2"), gres_conf=GRES_CONF) as site:
        yield site


@pytest.fixture(scope="module")
def jobs(site):
    with ExitStack() as stack:
        nvidia, jobs = site.gpus["node1"], {}
        amd = stack.enter_context(FakeAmdGpus(site.dir / "sysfs", count=8, minors=range(128, 136), model="MI210"))
        site.agents["node2"].program = ("env", *_variables(amd), *JOBWARDEN)
        nvidia.set(0, model="NVIDIA H100 80GB HBM3", gpm=True)
        slices, cards = nvidia.partition(0, ["3g.40gb", "3g.40gb"]), nvidia.uuids
        site.agents["node1"].configure(gpu_numbering=[slices[0], *cards[1:6], cards[7], cards[6]])

        def submit(name, node, gpus, which, *options, **torch):
            """Slurm gives out a node's GPUs in the order of their numbers."""
            folder = site.lab.work / name.replace(" ", "-")
            python = stack.enter_context(FakeTorch(folder, gpus, which, **torch)).python
            argv = ["env", *_variables(gpus), *JOBWARDEN, "gpus", "verify", "--seconds=3", f"--python={python}"]
            verify = shlex.join([*argv, f"--agent={node}:9821", "--record=recording", *options])
            script = f"cd {folder}; until [ -e ../go ]; do sleep 0.5; done; {verify} >out 2>err; echo $? >status"
            jobs[name] = SimpleNamespace(folder=folder, id=hold(node, f"{script}; sleep 3600"), gpu=gpus[which].uuid)

        def hold(node, script="sleep 3600"):
            job = site.submit("ana", f"--nodelist={node}", "--gres=gpu:1", "--mem=400M", script=script)
            site.held(job)
            return job

        submit("slice", "node1", nvidia, slices[0], "--json")
        submit("card", "node1", nvidia, 1)
        submit("false zero", "node1", nvidia, 2, "--json", silent=True)
        submit("frozen", "node1", nvidia, 3, "--json", silent=True)
        nvidia.set(3, utilization=37)
        for busy_neighbour, percent in ((4, 100), (5, 50)):
            hold("node1")
            nvidia.set(busy_neighbour, utilization=percent)
        submit("reversed", "node1", nvidia, 6, "--json")
        jobs["mirror"] = SimpleNamespace(id=hold("node1"))
        submit("amd", "node2", amd, 0, "--json")
        submit("frozen amd", "node2", amd, 1, "--json")
        amd.set(1, frozen=True)

        site.start(mode="observe", visibility="owner")
        for daemon in (*site.agents.values(), site.evaluator):
            daemon.until(lambda daemon=daemon: daemon.get("/metrics"), "its first answer")
        (site.lab.work / "go").touch()
        for job in jobs.values():
            if job is not jobs["mirror"]:
                status = job.folder / "status"
                job.status = int(until(lambda s=status: s.exists() and s.read_text(), "verify to end", timeout=400))
                job.output = (job.folder / "out").read_text() or pytest.fail((job.folder / "err").read_text())
    return jobs


def _variables(gpus):
    return [f"{name}={value}" for name, value in gpus.env.items()]


def outcome(job):
    """The exit status, the settings, and the details of the checks that failed and of those that were skipped."""
    result = json.loads(job.output)
    assert result["gpu"] == job.gpu
    failed, skipped = (
        {check["name"]: check["detail"] for check in result["checks"] if check["status"] == status}
        for status in ("fail", "skip")
    )
    return job.status, result["justifies"], failed, skipped


def test_a_card_passes_beside_busy_neighbours(jobs):
    _, checks, settings = ("\n" + jobs["card"].output).split("\n\n")
    names = ["driver", "mapping", "coverage", "idle", *LOADS, "other jobs", "evaluator", "power"]
    assert [line[:17] for line in checks.splitlines()] == [*(f"pass  {n:11}" for n in names), "skip  SM activity"], (
        checks
    )
    assert "7 other GPU jobs" in checks
    assert settings.splitlines()[1:] == ["  mode: enforce", "  metric: gpu_power"]
    assert jobs["card"].status == 0


@pytest.mark.parametrize(
    ("name", "settings", "lacks"),
    [
        ("slice", ["trusted_hardware: [mig]", "metric: gpu_sm_activity"], "power"),
        ("amd", ["trusted_hardware: [amd]", "metric: gpu_power"], "SM activity"),
    ],
)
def test_a_pass_justifies_trusting_the_hardware_but_no_rule_on_what_it_lacks(jobs, name, settings, lacks):
    status, justified, failed, skipped = outcome(jobs[name])
    assert (failed, list(skipped), status, justified) == ({}, [lacks], 0, ["mode: enforce", *settings])


def test_a_reversed_mapping_fails_and_names_the_job_that_got_the_load(jobs):
    status, settings, failed, _ = outcome(jobs["reversed"])
    assert (status, settings, "driver" in failed) == (1, [], False)
    assert f"the load ran on {jobs['reversed'].gpu}" in failed["mapping"]
    assert failed["other jobs"].endswith(f"job {jobs['mirror'].id}")


def test_a_false_zero_fails(jobs):
    status, settings, failed, _ = outcome(jobs["false zero"])
    assert (status, settings, list(failed)) == (1, [], ["driver", *LOADS, "power"])
    assert all(failed[name].endswith("counted 0.0%: a false zero") for name in ("driver", *LOADS))


def test_a_frozen_figure_fails(jobs):
    status, settings, failed, _ = outcome(jobs["frozen"])
    assert (status, settings, "driver" in failed) == (1, [], True)
    assert "a frozen figure" in failed["idle"]


def test_a_frozen_counter_fails_and_no_load_passes(jobs):
    status, settings, failed, skipped = outcome(jobs["frozen amd"])
    assert (status, settings) == (1, [])
    assert "its counters stand still" in failed["coverage"]
    assert skipped.keys() >= {"driver", "idle", *LOADS}


@pytest.mark.parametrize("name", ["card", "slice", "amd"])
def test_a_recording_plays_back(jobs, name, tmp_path, monkeypatch):
    play_and_check(jobs[name].folder / "recording", tmp_path, monkeypatch)


def test_the_recording_of_a_faulty_card_fails_in_playback_too(jobs, tmp_path, monkeypatch):
    with pytest.raises(AssertionError, match="the load of"):
        play_and_check(jobs["false zero"].folder / "recording", tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("gres", "agent", "cause"),
    [
        ("none", "node2:9821", "holds no GPU"),
        ("gpu:2", "node2:9821", "holds 2 GPUs"),
        ("gpu:1", "node2:9829", "cannot read this node's agent"),
        ("gpu:1", "head:9822", "is not an agent"),
    ],
)
def test_a_job_that_cannot_be_checked_is_told_why(site, jobs, gres, agent, cause):
    srun = "srun", "--nodelist=node2", "--mem=400M", f"--gres={gres}"
    done = site.lab.run(*srun, *JOBWARDEN, "gpus", "verify", f"--agent={agent}", user="ben", check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
