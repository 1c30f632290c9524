"""What is recorded and mailed when the scheduler's answers about a run come late, in parts, or not at all."""

from contextlib import closing
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from jobwarden.evaluator.recorder import recorder
from jobwarden.evaluator.recorder.recorder import Recorder
from jobwarden.ledger.records import RunRecord
from jobwarden.model.job import Queue, State
from jobwarden.model.progress import Progress
from jobwarden.model.units import DAY, GIB
from jobwarden.model.usage import Usage
from jobwarden.policy.state import RunPolicyState
from jobwarden.report.totals import totals
from jobwarden.schedulers.base import SchedulerError
from tests.recorder.test_outages import EMAIL, evaluator_away
from tests.support.world import World


def reports_mailed(site):
    """Returns a list that gets the job's state for each report that is sent."""
    states = []
    notifier = SimpleNamespace(connecting=bool, mail_reports=lambda user, runs, _: states.extend(r.state for r in runs))
    site.enforcer.rewire(replace(site.wiring, notifier=notifier))
    return states


def unlisted_for(site, duration):
    site.queue = lambda: Queue([])
    site.run(duration)
    del site.queue


def test_a_run_that_is_found_to_have_been_requeued_is_not_reported_again(make_site):
    site = make_site(email=EMAIL)
    site.accounts, mailed = False, reports_mailed(site)
    site.submit(1, comment="jobwarden:report", submitted=1.0)
    site.run("150s")
    site.finish(1, State.REQUEUED)
    site.run("10m")
    site.submit(1, comment="jobwarden:report", submitted=1.0, restarts=1)
    site.run("10m")
    assert (mailed, site.report(1, 0).state) == ([State.ENDED], State.REQUEUED)


def test_a_job_that_is_missing_from_one_listing_is_reported_only_at_its_end(make_site):
    site = make_site(email=EMAIL)
    site.recorder.wiring = replace(site.wiring, usage=replace(site.wiring.usage, agents=None))
    mailed = reports_mailed(site)
    site.submit(1, comment="jobwarden:report")
    site.run("2m")
    unlisted_for(site, "1m")
    site.run("10m")
    site.finish(1)
    site.run("3m")
    assert mailed == [State.COMPLETED]


def test_a_job_that_was_taken_for_ended_is_still_reported_at_its_end(make_site):
    site = make_site(email=EMAIL)
    mailed = reports_mailed(site)
    site.submit(1, comment="jobwarden:report")
    site.run("2m")
    site.down.add("agent")
    unlisted_for(site, "12m")
    site.down.clear()
    site.run("10m")
    site.finish(1)
    site.run("10m")
    assert mailed == [State.ENDED, State.COMPLETED]


@pytest.mark.parametrize("second_ends", [False, True])
def test_with_no_restart_count_a_run_gets_nothing_of_the_next_one(site, second_ends):
    """As on LSF, which also keeps no accounts that could be asked."""

    def submit(**usage):
        site.submit(1, gpu=0, submitted=1.0, **usage)
        (site.node.dir / "prolog/1").unlink()
        site.change(1, restarts=None)

    def requeue():
        site.run("5m")
        site.finish(1, State.REQUEUED)
        site.run("2s")
        submit(load=0.1)
        site.write(1, "memory.peak", f"{50 * GIB}\n")
        for _ in range(5):
            site.node.wait()
        if second_ends:
            site.run("40s")
            site.finish(1)
            site.ended[-1] = replace(site.ended[-1], ended=site.clock.wall() + 3600)  # stays listed

    site.accounts = False
    submit(load=0.9)
    for _ in range(5):
        site.node.wait()
    site.run("5m")
    evaluator_away(site, requeue)
    first = site.report(1, 0)
    assert (first.elapsed, first.cpu_seconds) == pytest.approx((600, 600), abs=35)
    assert first.gpu_utilization == pytest.approx(0.9, abs=0.01)
    assert first.memory_bytes < 50 * GIB


def test_an_outage_of_the_scheduler_just_after_a_job_loses_none_of_its_totals(make_site):
    def down():
        raise SchedulerError("slurmctld is down")

    site = make_site("store")
    site.submit(1)
    site.run("175s")
    site.finish(1)
    site.run("5s")
    site.queue = down
    site.run("30m")
    del site.queue
    site.run("30m")
    assert site.report(1).cpu_seconds == 175


def test_a_suspension_that_only_the_last_release_saw_is_not_idle_time(make_site):
    site = make_site()
    site.submit(1, gpu=0, load=0.9)
    site.run("10m")
    for state, load in ((State.SUSPENDED, 0), (State.RUNNING, 0.9)):
        site.change(1, state=state, last_suspend=site.clock.wall())
        site.node.gpus.load["GPU-0"] = load
        site.run("10m")
    with site.ledger.transaction():
        site.ledger.save_verdicts([replace(site.records(1)[0], progress=Progress())])  # as the migration leaves it
    site.restart()
    site.run("5m")
    assert site.report(1).gpu_utilization == pytest.approx(0.9)


def test_a_job_that_is_requeued_as_its_earlier_run_is_pruned_stops_no_cycle(tmp_path):
    world = World(tmp_path, retention={"jobs": "1d", "readings": "1d"})
    with closing(world.ledger):
        fake = world.submit(0)
        world.run("2m")
        world.jobs.clear()
        world.run("1m")
        world.advance(DAY)
        world.jobs.append(fake)
        fake.requeue(world.clock.wall())
        world.run("121m")
        assert (world.health.failing(), len(world.cancelled)) == ([], 1)


def test_the_accounts_of_an_id_with_many_runs_keep_the_ledger_locked_no_longer(tmp_path):
    world, steps = World(tmp_path), []
    with closing(world.ledger) as ledger:
        job = replace(world.submit(0).job, state=State.COMPLETED, ended=world.clock.wall())
        world.jobs.clear()
        with ledger.transaction():
            for earlier in range(2000):
                run = RunRecord(ledger.new_run_id(), 0, replace(job, started=earlier), Usage(60), RunPolicyState())
                ledger.add_run(run, totals(job, run.usage), world.clock.wall(), 0)
        world.ended_between = lambda since, until: [job]
        beside = Recorder(world._wiring(), ledger, world.evaluator.time, world.health)
        world.run("3m")
        ledger.db.set_progress_handler(lambda: steps.append(1), 1)
        beside.run_once()
        assert len(steps) < 2000
        assert ledger.latest_runs("1", 1)[0].job == job


def test_a_run_that_a_cycle_adds_while_the_recorder_begins_is_recorded(make_site, monkeypatch):
    site = make_site()
    monkeypatch.setattr(recorder, "count_owed", lambda *_: 0)
    site.submit(1)
    site.run("1m")
    assert site.report(1).cpu_seconds == 60
