"""GPUs that a job holds without having asked for them, on real Slurm."""

import pytest

from tests.support.schedulers import adapter
from tests.support.slurm import SlurmLab

pytestmark = pytest.mark.cluster

GRES = "gpu:h100:6,gpu:a100:2,shard:16"
GRES_CONF = "Name=gpu Type=h100 File=/dev/nvidia[0-5]\nName=gpu Type=a100 File=/dev/nvidia[6-7]\nName=shard Count=16"
PARTITIONS = {"whole": "EXCLUSIVE", "forced": "FORCE:2"}

# The options, the GPUs held, and how many of them were not asked for.
REQUESTS = [
    ("--exclusive", 8, 8),
    ("--exclusive --gres=gpu:1", 8, 7),
    ("--exclusive --gres=gpu", 8, 7),
    ("--exclusive --gres=gpu:8", 8, 0),
    ("--exclusive --gres=gpu:a100:1,gpu:h100:2", 8, 5),
    ("--exclusive --gpus-per-task=2 --ntasks=3", 8, 2),
    ("--exclusive --gpus-per-socket=1 --sockets-per-node=2", 8, 6),
    ("--partition=whole", 8, 8),
    ("--partition=whole --oversubscribe --gres=gpu:2", 8, 6),
    ("--partition=forced --exclusive", 8, 8),
    ("--partition=forced --exclusive --gres=gpu:1", 8, 7),
    ("--partition=forced --gres=gpu:2", 2, 0),
    ("--exclusive --nodes=2 --gpus=3", 16, 13),
    ("--exclusive --nodes=2 --gpus-per-node=3", 16, 10),
    ("--exclusive=user --gres=gpu:1", 1, 0),
    ("--ntasks-per-gpu=2 --ntasks=4", 2, 0),
    ("--gres=shard:1", 1, 0),
]


@pytest.fixture(scope="module", params=[False, True], ids=["no accounting", "accounting"])
def accounting(request):
    return request.param


@pytest.fixture(scope="module")
def lab(accounting):
    partitions = [f"PartitionName={name} Nodes=ALL OverSubscribe={how}" for name, how in PARTITIONS.items()]
    with SlurmLab(accounting=accounting, gres=GRES, gres_conf=GRES_CONF, slurm_conf=partitions) as lab:
        yield lab


def start(lab, options):
    jobid = lab.sbatch("ana", "--mem=100M", *options.split(), "--wrap=sleep 600")
    lab.wait_for(jobid)
    return jobid


def counts(lab, jobid):
    job = adapter("slurm", {"PATH": lab.client_path()}).lookup(jobid)
    return job.gpu_count, job.unasked_gpus


def test_counts_the_gpus_that_were_not_asked_for(lab, accounting):
    # Without accounting, 22.05 shows no trace of this request.
    hidden = ("--exclusive --ntasks-per-gpu=2 --ntasks=4", 8, 6 if accounting else 8)
    for options, *expected in [*REQUESTS, hidden]:
        jobid = start(lab, options)
        assert [*counts(lab, jobid)] == expected, options
        lab.run("scancel", jobid)
    lab.clear()


def test_the_count_survives_an_update_and_a_restart_of_the_controller(lab):
    none, one = start(lab, "--exclusive"), start(lab, "--exclusive --gres=gpu:1")
    with lab.controller_down():
        pass
    lab.run("scontrol", "update", f"JobId={none},{one}", "Comment=changed", "TimeLimit=30")
    assert (counts(lab, none), counts(lab, one)) == ((8, 8), (8, 7))
    lab.clear()
