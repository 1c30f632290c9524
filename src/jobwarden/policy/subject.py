"""A live run as the policy follows it: judged each cycle, and told of each step taken."""

from msgspec.structs import replace

from jobwarden.model.job import Job
from jobwarden.model.readings import Reading
from jobwarden.model.rule import Rule
from jobwarden.model.units import DAY
from jobwarden.model.verdict import Obstacle, Status, Step, Verdict
from jobwarden.policy.case import Case, Standing, Warned
from jobwarden.policy.conditions import array_key, limit_key
from jobwarden.policy.decide import decide
from jobwarden.policy.extension import Grant
from jobwarden.policy.history import History
from jobwarden.policy.parts import Doubt
from jobwarden.policy.situation import Situation


class Subject:
    __slots__ = ("case", "history", "id", "job", "verdicts")

    def __init__(self, id: int, job: Job, case: Case) -> None:
        self.id, self.job, self.case = id, job, case
        self.history = History()
        self.verdicts: list[Verdict] = []

    def observe(self, job: Job, readings: list[Reading], situation: Situation) -> list[Grant]:
        """Returns the extensions that are new."""
        self.job = job
        self.history.add(readings, situation.policy.windows, situation.now)
        self.case.gpu_peak = max(self.case.gpu_peak, self.history.take_gpu_peak())
        return self.case.note(job, situation.now)

    def judge(self, situation: Situation) -> None:
        decisions = [
            decide(rule, self.job, self.history, self.case, situation) for rule in situation.policy.rules.values()
        ]
        self.case.standings = {v.rule: s for v, s in decisions if s.warnings or s.attempts}
        verdicts = [verdict for verdict, _ in decisions]
        self.verdicts = [_without_second_warning(verdict, verdicts) for verdict in verdicts]

    def due(self, step: Step, *, rehearsal: bool = False) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.step is step and verdict.rehearsal is rehearsal]

    def withhold(self, verdict: Verdict, doubt: Doubt) -> None:
        """The step that is due is not taken in this cycle."""
        reason = f"{verdict.reason}; {doubt.reason}"
        kept = replace(verdict, step=None, obstacle=doubt.obstacle, reason=reason, exclusion=doubt.exclusion)
        self.verdicts = [kept if each is verdict else each for each in self.verdicts]

    def try_warning(self, rule: Rule, situation: Situation) -> int:
        """Noted before the mail goes out, so that even a crash backs off. Returns the number of this attempt."""
        standing = self._standing(rule, situation)
        retry = situation.now + _backoff(situation.policy.interval, standing.attempts, rule.over)
        self.case.standings[rule.name] = replace(standing, attempts=standing.attempts + 1, warn_from=retry)
        return standing.attempts + 1

    def warn_again_by(self, rule: str, latest: float) -> None:
        """Shortens the wait after an attempt that failed for a passing reason."""
        standing = self.case.standings[rule]
        self.case.standings[rule] = replace(standing, warn_from=min(standing.warn_from, latest))

    def warned(self, rule: Rule, verdict: Verdict, accepted: float, situation: Situation) -> None:
        """The mail server took the warning at the tick `accepted`."""
        standing = self._standing(rule, situation)
        high = max((each.high for each in verdict.evidence if each.gpu in verdict.accused), default=0.0)
        self.case.standings[rule.name] = Standing(
            standing.terms,
            Warned(verdict.accused, judged=accepted, counted_to=accepted, proven=situation.now, high=high),
            warnings=standing.warnings + 1,
            warn_from=accepted + _backoff(2 * rule.over, standing.warnings, DAY),
            no_deadline=verdict.deadline is None,
        )
        if self.job.array:
            situation.pace(rule).array_warnings[array_key(rule, self.job)] = accepted + (rule.cancel_after or rule.over)

    def try_cancelling(self, rule: Rule, situation: Situation) -> None:
        standing = self._standing(rule, situation)
        retry = situation.now + _backoff(3 * situation.policy.interval, standing.attempts, rule.over)
        self.case.standings[rule.name] = replace(standing, attempts=standing.attempts + 1, cancel_from=retry)
        situation.pace(rule).cancels[limit_key(self.job)] = situation.now
        self.case.rehearsed_cancel |= situation.policy.rehearses(rule)

    def _standing(self, rule: Rule, situation: Situation) -> Standing:
        return self.case.standings.get(rule.name) or Standing(situation.policy.terms[rule.name])


def _backoff(first: float, times: int, longest: float) -> float:
    return min(first * (1 << min(times, 30)), max(longest, first))


def _without_second_warning(verdict: Verdict, verdicts: list[Verdict]) -> Verdict:
    """Of two rules that would cancel a job, the owner hears the earlier deadline only."""
    if verdict.step is not Step.WARN or verdict.deadline is None:
        return verdict
    for other in verdicts:
        running = other.status is Status.BREACH and other.obstacle in (None, Obstacle.DEADLINE, Obstacle.RETRY)
        if not running or other.deadline is None or other.rehearsal != verdict.rehearsal:
            continue
        if (other.deadline, other.rule) < (verdict.deadline, verdict.rule):
            reason = f"{verdict.reason}; the rule {other.rule} has the earlier deadline"
            return replace(verdict, step=None, obstacle=Obstacle.NOT_WARNED, deadline=None, reason=reason)
    return verdict
