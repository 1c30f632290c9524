"""Sends the warnings that are due, one mail an owner."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from jobwarden.evaluator.action_log import ActionLog
from jobwarden.evaluator.pause import read_switch
from jobwarden.evaluator.runs import LiveRun
from jobwarden.evaluator.wiring import Wiring
from jobwarden.model.action import Outcome
from jobwarden.model.verdict import Step, Verdict
from jobwarden.notify.base import RETRY_WITHIN, DeliveryError, TemporaryError
from jobwarden.notify.dispatch import Mail, dispatch, send_order, stall_time
from jobwarden.policy.context import CycleContext
from jobwarden.policy.state import NEVER

TIME_A_CYCLE = 20  # seconds after which no further mail is begun; the owners who are left come first in the next
WAIT_A_JOB = 10  # seconds between tries; each try adds an action for every job, and an array can have thousands


def warn_owners(runs: Iterable[LiveRun], context: CycleContext, wiring: Wiring, action_log: ActionLog) -> None:
    by_owner: dict[str, list[tuple[LiveRun, Verdict]]] = defaultdict(list)
    failed: dict[str, tuple[int, float]] = defaultdict(lambda: (0, 0.0))  # how often, and when the next try is due
    for run in runs:
        for verdict in run.due(Step.WARN):
            by_owner[run.job.user].append((run, verdict))
        for rule_state in run.policy_state.rule_states.values():
            if rule_state.attempts and rule_state.next_mail > NEVER:
                failed[run.job.user] = max(failed[run.job.user], (rule_state.attempts, rule_state.next_mail))
    if not (owners := sorted(by_owner, key=lambda owner: send_order(*failed[owner]))):
        return
    stop, email = action_log.time.tick() + TIME_A_CYCLE, wiring.config.email

    def go_on() -> bool:
        return action_log.time.tick() <= stop and not read_switch(wiring.config.state_path).stops(
            action_log.time.wall()
        )

    # Only retries are due. While the server is down they are not made, so that no owner's wait grows.
    if email and failed[owners[0]][0] and not _server_answers(wiring, action_log):
        return
    mails = (_intend(by_owner[owner], failed[owner][0], context, wiring, action_log) for owner in owners)
    dispatch(mails, go_on, wiring.notifier, stall_time(email))


def _server_answers(wiring: Wiring, action_log: ActionLog) -> bool:
    try:
        wiring.notifier.greet()
    except DeliveryError as error:
        action_log.health.failed("mail", error)
        return False
    return True


def _intend(
    due: list[tuple[LiveRun, Verdict]], failures: int, context: CycleContext, wiring: Wiring, action_log: ActionLog
) -> Mail:
    """Commits the intent to warn one owner. The mail's `done` commits the outcome."""
    rules, runs = context.policy.rules, [run for run, _ in due]
    actions = [action_log.action_on(run, rules[verdict.rule], verdict, Outcome.INTENDED) for run, verdict in due]
    attempts = [run.try_warning(rules[verdict.rule], context) for run, verdict in due]
    for action in actions:
        action_log.note(action)
    action_log.commit(runs)

    def done(result: str | DeliveryError) -> None:
        if isinstance(result, DeliveryError):
            outcome, detail = Outcome.FAILED, str(result)
            action_log.health.failed("mail", result)
            if isinstance(result, TemporaryError):
                for run, verdict in due:
                    run.warn_again_by(verdict.rule, context.now + max(RETRY_WITHIN, WAIT_A_JOB * len(due)))
        else:
            outcome, detail = Outcome.DONE, f"mailed to {result}"
            action_log.health.worked("mail")
            for run, verdict in due:
                run.warned(rules[verdict.rule], verdict, action_log.time.tick(), context)
        for run, action, attempt in zip(runs, actions, attempts, strict=True):
            reminder = "the reminder: " if action.is_reminder else ""
            action.outcome, action.detail = outcome, reminder + detail
            action_log.note(action, post=outcome is Outcome.DONE or attempt == 1)
            run.judge(context)
        action_log.commit(runs)

    records = [action_log.ledger.run(run.id) for run in runs]
    notices = [
        wiring.notice(run.job, action, record) for run, action, record in zip(runs, actions, records, strict=True)
    ]
    return Mail(partial(wiring.notifier.mail_owner, notices), done, failures)
