"""Judges all of the cluster's runs in one cycle."""

from collections.abc import Collection, Iterator

from jobwarden.model.units import DAY, HOUR
from jobwarden.model.verdict import Step, Verdict
from jobwarden.policy.context import CycleContext
from jobwarden.policy.hold import update_hold
from jobwarden.policy.judged_run import JudgedRun


def judge_all(runs: Collection[JudgedRun], context: CycleContext) -> None:
    """Updates the outage hold, then sets the verdicts of every run."""
    update_hold(runs, context)
    judge_runs(runs, context)


def judge_runs(runs: Collection[JudgedRun], context: CycleContext) -> None:
    """Sets the verdicts of these runs, under the hold as it stands."""
    cluster, now = context.cluster, context.now
    if context.paused or (cluster.hold and not cluster.hold.minor):
        cluster.stopped = now
    for pace in (cluster.pace, cluster.rehearsal_pace):
        pace.cancels = {key: tick for key, tick in pace.cancels.items() if now - tick < HOUR}
        pace.array_warnings = {key: tick for key, tick in pace.array_warnings.items() if tick > now}
        pace.array_cancels = {key: last for key, last in pace.array_cancels.items() if now - last[0] < DAY}
    for run in runs:
        run.judge(context)


def rehearse(runs: Collection[JudgedRun], context: CycleContext) -> Iterator[tuple[JudgedRun, Verdict]]:
    """Yields each step that is due under a rule in observe mode, and updates the state as if it had been taken."""
    rules = context.policy.rules
    for run in runs:
        if not any(verdict.step and verdict.rehearsal for verdict in run.verdicts):
            continue
        for verdict in run.due(Step.ALL_CLEAR, rehearsal=True):
            yield run, verdict
        for verdict in run.due(Step.WARN, rehearsal=True):
            run.warned(rules[verdict.rule], verdict, context.now, context)
            yield run, verdict
        if run.due(Step.CANCEL, rehearsal=True):
            run.judge(context)  # the jobs before it may have used up the hourly limit
            for verdict in run.due(Step.CANCEL, rehearsal=True)[:1]:
                run.try_cancelling(rules[verdict.rule], context)
                yield run, verdict
