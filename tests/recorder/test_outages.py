"""What is recorded after the evaluator, the recorder or one of its sources was down."""

import pytest

from jobwarden.evaluator.recorder import recorder
from jobwarden.ledger.outbox import queued_mail
from jobwarden.ledger.queries import find_runs
from jobwarden.ledger.unrecorded import count_owed
from jobwarden.model.job import State
from tests.support.metrics_page import Page

EMAIL = {"host": "127.0.0.1", "sender": "hpc@example.org", "domain": "example.org"}


def evaluator_away(site, meanwhile):
    site.down.add("evaluator")
    meanwhile()
    site.run("20m")
    site.down.clear()
    site.restart()
    site.run("2m")


def test_a_job_that_ran_while_the_evaluator_was_down(site):
    def job():
        site.run("70m")
        site.submit(1, gpu=1, load=0.7, name="unseen")
        site.run("605s")
        site.finish(1, State.FAILED, exit_code=3, cpu_seconds=606)

    site.run("2m")
    evaluator_away(site, job)
    report = site.report(1)
    assert (report.name, report.state, report.exit_code, report.cpu_seconds) == ("unseen", State.FAILED, 3, 606)
    assert (report.gpu_utilization, report.gpu_hours) == pytest.approx((0.7, 605 / 3600))
    assert report.gpus[0].timeline[:10] == pytest.approx([0.7] * 10)
    assert (len(site.records(1)), count_owed(site.ledger)) == (1, 0)


@pytest.mark.parametrize("accounts", [True, False], ids=["slurmdbd", "no slurmdbd"])
def test_a_job_that_ended_while_the_evaluator_was_down(site, accounts):
    def end():
        site.node.gpus.load["GPU-0"] = 0
        site.run("15m")
        site.finish(1, State.TIMEOUT)

    site.accounts = accounts
    site.submit(1, gpu=0, load=1)
    site.run("5m")
    evaluator_away(site, end)
    report = site.report(1)
    assert report.state is (State.TIMEOUT if accounts else State.ENDED)
    assert (report.cpu_seconds, report.elapsed) == (1200, pytest.approx(1200, abs=11))
    assert report.gpu_utilization == pytest.approx(0.25, abs=0.01)


def test_an_earlier_run_that_is_recorded_afterwards_comes_before_the_live_one(make_site):
    def two_runs():
        site.submit(1, submitted=1.0)
        site.run("3m")
        site.finish(1, State.REQUEUED)
        site.run("1m")
        site.submit(1, restarts=1, submitted=1.0)

    site = make_site()
    site.run("2m")
    evaluator_away(site, two_runs)
    assert [job.state for _, job in find_runs(site.ledger, "1", None)] == [State.REQUEUED, State.RUNNING]
    assert [record.run for record in site.records(1)] == [0, 1]


def test_what_ended_before_the_first_start_is_not_taken_in(make_site):
    site = make_site()
    site.down.add("evaluator")
    site.submit(1)
    site.run("1m")
    site.finish(1)
    site.run("6m")
    site.down.clear()
    site.restart()
    site.run("3m")
    assert site.records(1) == []


def test_a_recorder_that_is_away_loses_nothing_also_over_a_restart(site):
    site.down.add("recorder")
    site.submit(1, gpu=0, load=0.5)
    site.run("605s")
    site.finish(1)
    site.run("1h")
    assert (site.report(1).state, site.report(1).cpu_seconds) == (State.COMPLETED, None)
    site.down.clear()
    site.restart()
    site.run("1m")
    assert (site.report(1).cpu_seconds, site.report(1).gpus[0].timeline[:10]) == (605, pytest.approx([0.5] * 10))


def test_a_recorder_that_is_away_shows_as_overdue_runs(make_site):
    site, overdue = make_site(), []
    site.submit(1)
    for down in (set(), {"recorder"}, set()):
        site.down = down
        site.run("4m")
        overdue.append(Page(site.health.render()).value("jobwarden_evaluator_recorder_overdue_runs"))
    assert overdue == [0, 1, 0]


def test_an_agent_that_is_away_is_asked_again_and_holds_up_no_report_for_long(make_site):
    site = make_site(email=EMAIL)
    site.enforcer._tell = lambda: None
    site.submit(1, comment="note jobwarden:report")
    site.submit(2, comment="jobwarden:reported")
    site.run("3m")
    site.down.add("agent")
    site.run("125s")
    site.finish(1), site.finish(2)
    site.run("10m")
    assert ([mail.run_id for mail in queued_mail(site.ledger)], site.report(1).cpu_seconds) == ([1], 180)
    site.ledger.db.executescript("DELETE FROM outbox")
    site.down.clear()
    site.run("10m")
    assert (queued_mail(site.ledger), site.report(1).cpu_seconds, count_owed(site.ledger)) == ([], 305, 0)


def test_a_store_that_is_down_is_reported_and_read_when_it_is_back(make_site):
    site = make_site("store")
    site.submit(1)
    site.run("3m")
    site.store.stop()
    site.run("125s")
    site.finish(1)
    site.run("20m")
    assert site.health.failing() == ["recorder"]
    site.store.start()
    site.run("20m")
    assert (site.report(1).cpu_seconds, site.health.failing(), count_owed(site.ledger)) == (305, [], 0)


def test_accounts_that_are_down_stop_nothing_else_and_are_read_later(make_site):
    site = make_site()
    site.submit(1)
    site.run("2m")
    site.down.add("accounts")
    site.finish(1, cpu_seconds=125)
    site.run("30m")
    assert (site.report(1).cpu_seconds, site.health.failing()) == (120, ["accounting"])
    site.down.clear()
    site.run("1m")
    assert (site.report(1).cpu_seconds, site.health.failing()) == (125, [])


def test_on_a_large_cluster_checkpoints_are_spread_and_lose_nothing(site, monkeypatch):
    monkeypatch.setattr(recorder, "CHECKPOINTS_A_CYCLE", 1)
    jobs, recorded = range(1, 11), []
    for jobid in jobs:
        site.submit(jobid, cpus=0)
    site.run("1m")
    collect = recorder.collect
    monkeypatch.setattr(recorder, "collect", lambda runs, *more: recorded.append(len(runs)) or collect(runs, *more))
    site.run("20m")
    assert recorded == [1] * 20
    for jobid in jobs:
        site.write(jobid, "memory.events", "oom_kill 1\n")
    site.run("3s")
    for jobid in jobs:
        site.finish(jobid)
    site.run("3m")
    assert [site.report(jobid).findings[0].id for jobid in jobs] == ["out-of-memory"] * 10
