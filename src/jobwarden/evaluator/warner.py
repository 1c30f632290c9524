"""Sends the warnings that are due, one mail an owner."""

from collections import defaultdict
from collections.abc import Iterable

from jobwarden.evaluator.journal import Journal
from jobwarden.evaluator.pause import read_switch
from jobwarden.evaluator.runs import Run
from jobwarden.evaluator.wiring import Wiring
from jobwarden.model.action import Outcome
from jobwarden.model.verdict import Step, Verdict
from jobwarden.notify.base import DeliveryError, ServerDownError
from jobwarden.policy.situation import Situation

TIME_A_CYCLE = 20  # seconds; the owners who are left are warned in the next


def warn_owners(runs: Iterable[Run], situation: Situation, wiring: Wiring, journal: Journal) -> None:
    by_owner: dict[str, list[tuple[Run, Verdict]]] = defaultdict(list)
    for run in runs:
        for verdict in run.due(Step.WARN):
            by_owner[run.job.user].append((run, verdict))
    stop = journal.time.tick() + TIME_A_CYCLE
    for due in by_owner.values():
        if journal.time.tick() > stop or read_switch(wiring.config.state_path).stops(journal.time.wall()):
            return
        if isinstance(_warn(due, situation, wiring, journal), ServerDownError):
            return


def _warn(
    due: list[tuple[Run, Verdict]], situation: Situation, wiring: Wiring, journal: Journal
) -> DeliveryError | None:
    rules, runs = situation.policy.rules, [run for run, _ in due]
    actions = [journal.action_on(run, rules[verdict.rule], verdict, Outcome.INTENDED) for run, verdict in due]
    attempts = [run.try_warning(rules[verdict.rule], situation) for run, verdict in due]
    for action in actions:
        journal.note(action)
    journal.commit(runs)

    failure = None
    try:
        address = wiring.notifier.mail_owner([wiring.notice(r.record(), a) for r, a in zip(runs, actions, strict=True)])
    except DeliveryError as error:
        failure, outcome, detail = error, Outcome.FAILED, str(error)
        journal.health.failed("mail", error)
    else:
        outcome, detail = Outcome.DONE, f"mailed to {address}"
        journal.health.worked("mail")
        for run, verdict in due:
            run.warned(rules[verdict.rule], verdict, journal.time.tick(), situation)
    for run, action, attempt in zip(runs, actions, attempts, strict=True):
        action.outcome, action.detail = outcome, detail
        journal.note(action, post=not failure or attempt == 1)
        run.judge(situation)
    journal.commit(runs)
    return failure
