"""CPUs that a job holds without having asked for them, on real Slurm with two threads to a core."""

import time

import pytest

from tests.support.runs import Node, report_of
from tests.support.schedulers import adapter
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

# The options, the CPUs held, those asked for if fewer, and the findings of one busy thread.
REQUESTS = [
    ("-c1", 2, 1, []),
    ("-c2", 2, None, []),
    ("-c1 --hint=nomultithread", 2, 1, []),
    ("-c3", 4, 3, ["serial-code"]),
    ("-c2 --hint=nomultithread", 4, 2, ["serial-code"]),
    ("-c1 --exclusive", 8, 1, ["serial-code"]),
]


@pytest.fixture(scope="module")
def lab():
    with SlurmLab(accounting=True, threads=2, slurm_conf=["SelectTypeParameters=CR_Core_Memory"]) as lab:
        yield lab


def findings(job):
    return report_of(Node(job.cpus, 0.99), asked_cpus=job.asked_cpus, threads_per_core=job.threads_per_core).findings


@pytest.mark.parametrize(("options", "held", "asked", "found"), REQUESTS)
def test_a_busy_thread_is_judged_by_the_request(lab, options, held, asked, found):
    slurm = adapter("slurm", {"PATH": lab.client_path()})
    jobid = lab.sbatch("ana", "--mem=100M", *options.split(), "--wrap=sleep 600")
    lab.wait_for(jobid)
    job = slurm.lookup(jobid)
    assert (job.cpus, job.asked_cpus, job.threads_per_core) == (held, asked, 2)
    assert [finding.id for finding in findings(job)] == found
    assert asked != 1 or not any("--cpus-per-task=1`" in finding.advice for finding in findings(job))

    lab.run("scancel", jobid)
    until(lambda: not slurm.lookup(jobid).live)
    ended = slurm.lookup(jobid)
    assert (ended.cpus, ended.asked_cpus, ended.threads_per_core) == (held, asked, 2)
    (booked,) = until(lambda: [run for run in slurm.ended_between(job.started, time.time()) if run.jobid == jobid])
    assert (booked.cpus, booked.asked_cpus) == (held, asked)
