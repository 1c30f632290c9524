from collections import Counter

import pytest

from jobwarden.evaluator.canceller import Canceller
from jobwarden.policy import conditions, decide, evidence, history, hold
from jobwarden.policy.track import Stamp
from tests.policy.simulation import check_seed


def test_no_working_job_is_cancelled_and_no_idle_one_escapes():
    outcomes = sum(map(check_seed, range(120)), Counter())
    assert min(outcomes["cancelled in the story"], outcomes["cancelled once plainly idle"]) > 80
    assert min(outcomes["outages"], outcomes["holds"]) > 15


FAULTS = {
    "a waking job is ignored": (conditions, "doubt_present", lambda *_: None),
    "a reading's age is ignored": (history, "Stamp", lambda *stamp: Stamp(*stamp[:3])),
    "a warning outlasts any gap": (decide, "renew_proof", lambda rule, job, warning, *_: warning),
    "unasked GPUs convict": (evidence, "spare_gpus", lambda job: 0),
    "no hold begins": (hold, "_outage", lambda *_: None),
    "no hold ends": (hold, "_follow", lambda *_: None),
    "nothing is read again": (Canceller, "_read_again", lambda self, job: _old_readings(self, job)),
}


def _old_readings(canceller, job):
    run = next(run for run in canceller._wiring.scheduler.evaluator._runs.live.values() if run.job.key == job.key)
    return list(run.history.newest.values())


@pytest.mark.parametrize("fault", FAULTS)
def test_the_simulation_catches(monkeypatch, fault):
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises(AssertionError, match="seed"):
        list(map(check_seed, range(400)))
