"""With no store, from the `JS1:` summaries in sacct."""

import random

import pytest

from jobwarden.assess.policies import STANDARD
from jobwarden.assess.summaries import RuleBounds
from jobwarden.assess.trial import Trial
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.evaluator.replay.tracer import Tracer
from jobwarden.model.errors import JobwardenError
from jobwarden.model.period import Period
from jobwarden.model.units import DAY, MINUTE
from jobwarden.telemetry.gpu_spans import GpuLabels, GpuSpan
from tests.assess.history import RUNS, sacct_row, summary


def test_hours_are_figures_and_policies_are_ranges(login):
    comments = {0: summary(0, 0), 2: summary(40), 3: summary(99), 4: summary(0), 5: "JS1:None", 6: summary(0).lower()}
    login.accounts([sacct_row(RUNS[number], admincomment=comment) for number, comment in comments.items()])
    found = login.assess()
    assert (found["source"], found["total"]["jobs"], found["measured_jobs"]) == ("sacct", 6, 3)
    assert found["total"]["idle_gpu_hours"] == pytest.approx(12 + 4.2 + 0.07)
    assert found["unknown_jobs"] == {"no_samples": 2, "other_gpus": 1}
    usual = next(each for each in found["policies"] if each["name"] == "idle-1h")
    assert (usual["cancelled"], usual["regret"]) == ({"low": 1, "high": 2}, {"low": 0, "high": 1})
    assert usual["gpu_hours_freed"] == pytest.approx({"low": 8, "high": 13}, abs=0.1)
    assert "1 to 2" in login.text("--html", str(login.folder / "page.html"))


def test_no_summary_is_an_error(login):
    with pytest.raises(JobwardenError, match="needs sacct: cannot run sacct"):
        login.assess()
    login.accounts([sacct_row(RUNS[0])])
    with pytest.raises(JobwardenError, match="1 of them with GPUs, and none has a JS1"):
        login.assess()


@pytest.mark.parametrize("rule", STANDARD, ids=lambda rule: rule.name)
def test_the_range_holds_what_the_policy_does_with_the_timeline(rule):
    chance, period, steps = random.Random(1), Period(DAY, 2 * DAY), range(1441, 2881)
    for _ in range(15):
        shares = [0.0] * chance.randrange(100, 900)
        for _ in range(chance.randrange(4)):
            start, length = chance.randrange(len(shares)), chance.choice([1, 8, 15, 200])
            shares[start : start + length] = [1.0] * length
        span = GpuSpan(GpuLabels("1", "a", "a/0"), [DAY + MINUTE * n for n in range(len(shares) + 1)], shares, MINUTE)
        (run,) = Tracer(period, MINUTE, 200).trace(steps, [span], None)
        trial, bounds = Trial([rule], MINUTE, EvaluatorConfig()), RuleBounds(rule)
        trial.play(steps, [run])
        bounds.add(run.job_at(1440 + len(shares)), run.totals, [round(sum(shares) / len(shares), 3)])
        for figure in ("warned", "cancelled", "gpu_hours_freed", "regret"):
            played, told = (getattr(outcome, figure) for outcome in (trial.outcomes(set())[0], bounds.outcome()))
            assert told.low <= played.low <= told.high + 1e-9, figure
