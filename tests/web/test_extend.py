"""`extend`, through the stand-in LSF commands."""

import getpass

import pytest

from jobwarden.model.job import Allocation
from jobwarden.model.units import HOUR
from jobwarden.model.verdict import Status
from tests.support.lsf import LsfLab
from tests.support.schedulers import adapter
from tests.support.waiting import free_port
from tests.web.served import breach

DEADLINE = 1_899_979_200.0  # Sun 17 Mar 2030 12:00:00 UTC


class Owner:
    def __init__(self, served, lab):
        self.served, self.lab = served, lab
        served.set_status(scheduler="lsf", cluster=lab.cluster)

    def start(self, *verdicts, comment="", seen=(), **record):
        self.jobid = self.lab.submit(getpass.getuser(), gpus={"gpu01": [0]}, JOB_DESCRIPTION=comment)
        same = {"started": self.job.started, "user": self.job.user}
        self.served.add(self.jobid, verdicts=verdicts, seen=seen, **same | record)

    @property
    def job(self):
        return adapter("lsf", self.lab.env).lookup(self.jobid)

    def extend(self, *arguments, status=0, **env):
        only_lsf = {"PATH": str(self.lab.dir / "bin")}  # with no evaluator to say which, Slurm would be chosen
        return self.served.cli("extend", self.jobid, *arguments, env=self.lab.env | only_lsf | env, status=status)


@pytest.fixture
def owner(served):
    with LsfLab() as lab:
        lab.env["TZ"] = "UTC"
        yield Owner(served, lab)


def test_tokens_add_up_to_the_cap_before_the_evaluator_has_seen_them(owner):
    owner.start(breach(deadline=DEADLINE, extension_left=3 * HOUR), comment="keep jobwarden:idle-ok=1h", seen=[HOUR])
    first = owner.extend("2h").stdout
    assert "New deadline: Sun 17 Mar 2030 14:00:00 UTC" in first
    assert "1h of its cap is left" in first
    second = owner.extend("2 H").stdout
    assert "cut to 1h" in second
    assert "New deadline: Sun 17 Mar 2030 15:00:00 UTC" in second
    assert "used all the extension" in owner.extend("1h", status=1).stderr
    assert owner.job.comment == "keep jobwarden:idle-ok=1h jobwarden:idle-ok=2h jobwarden:idle-ok=2h"


def test_a_rule_that_allows_none_is_not_hidden_by_one_that_does(owner):
    owner.start(breach(deadline=DEADLINE, extension_left=HOUR), breach(rule="never-used", deadline=DEADLINE + 60))
    assert owner.extend("1h").stdout.splitlines()[1:3] == [
        "never-used: allows no extension.",
        "  Deadline: Sun 17 Mar 2030 12:01:00 UTC",
    ]


def test_nothing_is_written_when_no_rule_allows_it(owner):
    owner.start(breach(deadline=DEADLINE), breach(rule="other", status=Status.UNMATCHED))
    assert "no rule allows an extension" in owner.extend("2h", status=1).stderr
    assert "not a duration" in owner.extend("2 months", status=2).stderr
    assert owner.job.comment == ""


def test_a_bare_number_does_not_swallow_the_new_one(owner):
    owner.start(breach(warned=False, extension_left=HOUR), comment="jobwarden:idle-ok=2")
    assert "no warning comes before" in owner.extend("1h").stdout
    assert owner.job.comment == "jobwarden:idle-ok=2; jobwarden:idle-ok=1h"


def test_the_schedulers_time_formats_are_written_with_units(owner):
    owner.start(breach(extension_left=1000 * HOUR))
    assert "Asked for 1h30m more" in owner.extend("1:30").stdout
    owner.extend("1w")
    assert owner.job.comment == "jobwarden:idle-ok=1h30m jobwarden:idle-ok=7d"


@pytest.mark.parametrize("record", [{"started": 1_700_000_000.0}, {"user": "somebody-else"}])
def test_another_job_with_the_same_id_is_refused(owner, record):
    owner.start(breach(extension_left=HOUR), **record)
    assert "is not the one that this host sees" in owner.extend("2h", status=1).stderr
    assert owner.lab.calls("bmod") == []


def test_where_the_clusters_names_differ_the_nodes_decide(owner):
    owner.served.set_status(scheduler="lsf", cluster="beta")
    owner.start(breach(extension_left=HOUR), nodes=(Allocation("beta01"),))
    assert "on beta, started" in owner.extend("1h", status=1).stderr
    assert owner.lab.calls("bmod") == []
    owner.start(breach(extension_left=HOUR))
    assert "extended by 1h" in owner.extend("1h").stdout


def test_a_named_evaluator_must_confirm_the_job(owner):
    owner.jobid = owner.lab.submit(getpass.getuser())
    assert "is on record" in owner.extend("2h", status=1).stderr
    refusal = owner.extend("2h", "--server", f"127.0.0.1:{free_port()}", status=1).stderr
    assert "cannot reach the evaluator" in refusal
    assert "add jobwarden:idle-ok=2h to the job's comment" in refusal
    assert owner.lab.calls("bmod") == []


def test_a_jobs_script_may_ask_before_the_evaluator_has_seen_this_run(owner):
    owner.jobid = owner.lab.submit(getpass.getuser())
    assert "not confirmed" in owner.extend("1h", LSB_BATCH_JID=owner.jobid).stderr
    owner.served.add(owner.jobid, verdicts=[breach()], ago=HOUR, user=getpass.getuser())
    assert "has not judged this run yet" in owner.extend("2h", LSB_BATCH_JID=owner.jobid).stderr
    assert owner.job.comment == "jobwarden:idle-ok=1h jobwarden:idle-ok=2h"
