from collections import Counter
from math import inf

import pytest

from jobwarden.evaluator import canceller, runs
from jobwarden.evaluator.canceller import Canceller
from jobwarden.model.metrics import Signal
from jobwarden.model.rule import Rule
from jobwarden.model.rule_metrics import CANCELLING
from jobwarden.policy import conditions, decide, evidence, false_zero, history, hold, selection
from jobwarden.policy.context import Policy
from jobwarden.policy.history import History, PowerLimit
from jobwarden.policy.judged_run import JudgedRun
from jobwarden.policy.signal_request import SignalRequest
from jobwarden.policy.track import Stamp
from tests.policy.simulation import check_seed


def test_no_working_job_is_cancelled_and_no_idle_one_escapes():
    outcomes = sum(map(check_seed, range(120)), Counter())
    assert min(outcomes["cancelled in the story"], outcomes["cancelled once plainly idle"]) > 30
    seen = "outages", "holds", "protections", "reminders", "signalled", "held", "held after it came back"
    assert min(outcomes[each] for each in (*seen, *(f"steps under {metric}" for metric in CANCELLING))) > 15


def _without_energy(self, gpu, stamp, values, follow=History._follow_power_limit):
    follow(self, gpu, stamp, values | {Signal.GPU_ENERGY: 0})


FAULTS = {
    "a waking job is ignored": (conditions, "doubt_present", lambda *_: None),
    "a reading's age is ignored": (history, "Stamp", lambda *stamp: Stamp(*stamp[:3])),
    "a warning outlasts any gap": (decide, "renew_proof", lambda rule, job, warning, *_: warning),
    "unasked GPUs convict": (evidence, "spare_gpus", lambda job: 0),
    "no hold begins": (hold, "_outage", lambda *_: None),
    "no hold ends": (hold, "_follow", lambda *_: None),
    "nothing is read again": (Canceller, "_read_again", lambda self, job: _old_readings(self, job)),
    "a wait for I/O counts as idle": (evidence, "_beside_cpu", lambda *_: 0.0),
    "a job with a GPU is cancelled for its CPUs": (decide, "protection", lambda *_: None),
    "no signal is sent": (JudgedRun, "signal_due", lambda *_: None),
    "a signal is sent unasked": (JudgedRun, "signal_due", lambda *_: SignalRequest("USR2", False, 60)),
    "there is no time to save": (decide, "_saving", lambda *_: None),
    "no job is known to have come back": (runs.LiveRun, "was_pushed_out", False),
    "every requeued job has come back": (runs.LiveRun, "was_pushed_out", True),
    "a protection given in a cycle is missed": (canceller, "may_be_protected", lambda *_: False),
    "a warning outlasts a protection": (decide, "protection_for", lambda *_: None),
    "no reminder is sent": (decide, "awaits_reminder", lambda *_: False),
    "a count of GPUs selects every job": (selection, "_gpu_count_fits", lambda *_: True),
    "AMD GPUs are trusted unasked": (Policy, "distrusts", lambda *_: False),
    "a false zero is believed": (history, "discount_if_unconfirmed", lambda *_: False),
    "SM activity is never believed": (false_zero, "WAITING_POWER", 0),
    "watts are compared with a share": (Rule, "scale", lambda *_: 1.0),
    "a change of the power limit is missed": (history, "PowerLimit", lambda watts, _: PowerLimit(watts, -inf)),
    "a limit that rose and fell back is missed": (History, "_follow_power_limit", _without_energy),
    "a hold ignores power and SM activity": (hold, "CANCELLING_ON_GPUS", ("gpu_utilization",)),
}

# To save time on faults that few clusters show. After a change to the simulation, the search only takes longer.
FIRST_SEEDS = {
    "a wait for I/O counts as idle": 225,
    "a change of the power limit is missed": 240,
    "unasked GPUs convict": 72,
}


def _old_readings(canceller, job):
    run = next(run for run in canceller._wiring.scheduler.evaluator._runs.live.values() if run.job.key == job.key)
    return list(run.history.newest.values())


@pytest.mark.parametrize("fault", FAULTS)
def test_the_simulation_catches(monkeypatch, fault):
    monkeypatch.setattr(*FAULTS[fault])
    first = FIRST_SEEDS.get(fault, 0)
    with pytest.raises(AssertionError, match="seed"):
        list(map(check_seed, range(first, first + 400)))
