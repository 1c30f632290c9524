"""`extend`, through the stand-in LSF commands."""

import getpass

import pytest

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
        served.set_status(scheduler="lsf")

    def start(self, *verdicts, comment="", seen=()):
        self.jobid = self.lab.submit(getpass.getuser(), gpus={"gpu01": [0]}, JOB_DESCRIPTION=comment)
        self.served.add(self.jobid, verdicts=verdicts, seen=seen, started=self.job.started)

    @property
    def job(self):
        return adapter("lsf", self.lab.env).lookup(self.jobid)

    def extend(self, *arguments, status=0):
        return self.served.cli("extend", self.jobid, *arguments, env=self.lab.env, status=status)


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


def test_an_earlier_job_with_the_same_id_confirms_nothing(owner):
    owner.jobid = owner.lab.submit(getpass.getuser())
    owner.served.add(owner.jobid, verdicts=[breach()], ago=HOUR)
    assert "has not judged this run yet" in owner.extend("2h").stderr
    assert owner.job.comment == "jobwarden:idle-ok=2h"


def test_the_token_is_written_while_the_evaluator_is_down(owner):
    owner.start()
    only_lsf = {"PATH": str(owner.lab.dir / "bin")}  # with no evaluator to say which, Slurm would be chosen
    arguments = ("extend", owner.jobid, "2h", "--server", f"127.0.0.1:{free_port()}")
    done = owner.served.cli(*arguments, env=owner.lab.env | only_lsf)
    assert "not confirmed: cannot reach the evaluator" in done.stderr
    assert owner.job.comment == "jobwarden:idle-ok=2h"
