"""Saves actions in the same transaction as the policy state that they change."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from jobwarden.evaluator.health import Health
from jobwarden.evaluator.runs import LiveRun
from jobwarden.evaluator.tick_clock import TickClock, TimeMark
from jobwarden.ledger.outbox import COPY, Queued, enqueue
from jobwarden.ledger.writer import Ledger
from jobwarden.model.action import ENDINGS, Action, Kind, Outcome
from jobwarden.model.rule import Rule
from jobwarden.model.units import format_duration
from jobwarden.model.verdict import Verdict
from jobwarden.policy.context import Policy
from jobwarden.policy.describe import describe_test
from jobwarden.policy.extension import Extension, signer, total_extension
from jobwarden.policy.judged_run import JudgedRun
from jobwarden.policy.selection import matches
from jobwarden.policy.state import ClusterPolicyState
from jobwarden.system.clock import Clock

log = logging.getLogger(__name__)


class ActionLog:
    """Notes wait in memory until a commit succeeds, so a full disk delays them and loses none."""

    def __init__(self, ledger: Ledger, clock: Clock, health: Health) -> None:
        self.ledger, self.health = ledger, health
        self.time = TickClock(clock, ledger.mark("time", TimeMark))
        self.cluster = ledger.mark("cluster", ClusterPolicyState) or ClusterPolicyState.new()
        if self.time.lost_count:
            self.cluster.stopped = self.time.tick()
        self.news: list[Action] = []  # for the webhook
        self._notes: dict[int, tuple[Action, bool]] = {}

    def action_on(self, run: JudgedRun, rule: Rule, verdict: Verdict, outcome: Outcome) -> Action:
        """The step that a verdict has due."""
        return Action(
            at=self.time.wall(),
            kind=Kind(verdict.step or ""),
            outcome=outcome,
            run_id=run.id,
            jobid=run.job.jobid,
            user=run.job.user,
            verdict=verdict,
            rule=rule.as_json(),
            rule_text=describe_test(rule),
        )

    def note(self, action: Action, *, mail: bool = False, post: bool = False) -> None:
        self._notes[id(action)] = action, mail
        if action.outcome is not Outcome.INTENDED:
            self.health.acted(action)
            about = f" job {action.jobid} of {action.user}" if action.jobid else ""
            details = [action.verdict.reason if action.verdict else "", action.detail]
            log.info("%s%s %s: %s", action.kind, about, action.outcome, "; ".join(filter(None, details)))
        if post:
            self.news.append(action)

    def note_all_clear(self, run: JudgedRun, rule: Rule, verdict: Verdict) -> None:
        self.note(self.action_on(run, rule, verdict, Outcome.DONE), mail=True, post=True)

    def note_extension(self, run: JudgedRun, extension: Extension, policy: Policy) -> None:
        job, extensions = run.job, run.policy_state.extensions
        earlier = extensions[: next(place for place, each in enumerate(extensions) if each is extension)]
        grants = [
            f"{format_duration(min(extension.seconds, total_extension(earlier, rule.max_extension)[1]))} under {name}"
            for name, rule in policy.rules.items()
            if rule.max_extension and matches(rule, job)
        ]
        action = Action(at=self.time.wall(), kind=Kind.EXTENSION, outcome=Outcome.DONE)
        action.run_id, action.jobid, action.user = run.id, job.jobid, job.user
        action.actor = signer(job.comment, extension.seconds) or job.user
        asker = "the owner" if action.actor == job.user else f"{action.actor}, as the job's comment says,"
        action.detail = (
            f"{asker} asked for {format_duration(extension.seconds)}; granted: {', '.join(grants) or 'none'}"
        )
        self.note(action)

    def note_event(self, kind: Kind, detail: str, *, mail: bool = False, post: bool = True, actor: str = "") -> None:
        """Something that concerns the whole cluster."""
        action = Action(at=self.time.wall(), kind=kind, outcome=Outcome.DONE, detail=detail)
        action.actor = actor or action.actor
        self.note(action, mail=mail, post=post)

    def commit(self, runs: Iterable[LiveRun] = ()) -> None:
        with self.transaction():
            self.ledger.save_verdicts(runs)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        new = [action for action, _ in self._notes.values() if not action.id]
        try:
            with self.ledger.transaction():
                yield
                for action, mail in self._notes.values():
                    self.ledger.save_action(action, self.time.tick())
                    if mail:
                        enqueue(self.ledger, _mails_about(action))
                self.ledger.set_mark("cluster", self.cluster)
                self.ledger.set_mark("time", self.time.mark())
        except BaseException:
            for action in new:
                action.id = 0  # rolled back
            raise
        self._notes.clear()


def _mails_about(action: Action) -> list[Queued]:
    """The outbox drops a copy that the config does not ask for."""
    kinds = [action.kind, COPY + action.kind] if action.kind in ENDINGS else [action.kind]
    return [Queued(kind, action.at, action.user, action.run_id, action.id) for kind in kinds]
