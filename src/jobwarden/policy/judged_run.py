"""A live run with its history, its policy state and its latest verdicts."""

from msgspec.structs import replace

from jobwarden.model.job import Job
from jobwarden.model.readings import Reading
from jobwarden.model.rule import Rule
from jobwarden.model.units import DAY, MINUTE
from jobwarden.model.verdict import Step, Verdict
from jobwarden.policy.conditions import array_key, limit_key
from jobwarden.policy.context import CycleContext
from jobwarden.policy.decide import decide
from jobwarden.policy.extension import Extension
from jobwarden.policy.history import History
from jobwarden.policy.overlap import without_overlap
from jobwarden.policy.parts import Doubt
from jobwarden.policy.signal_request import SignalRequest, signal_request
from jobwarden.policy.state import NEVER, ActiveWarning, RuleState, RunPolicyState

MOST_SIGNALS = 3  # after one warning, so that a job whose end is put off again and again does end


class JudgedRun:
    __slots__ = ("history", "id", "job", "policy_state", "verdicts")

    def __init__(self, id: int, job: Job, policy_state: RunPolicyState) -> None:
        self.id, self.job, self.policy_state = id, job, policy_state
        self.history = History()
        self.verdicts: list[Verdict] = []

    def observe(self, job: Job, readings: list[Reading], context: CycleContext) -> list[Extension]:
        """Returns the extensions that are new."""
        self.job = job
        self.history.add(readings, context.policy.windows, context.now)
        self.policy_state.on_amd |= any(reading.on_amd for reading in readings)
        self.policy_state.note_peaks(self.history.take_gpu_peaks(), of_each_gpu=context.policy.follows_each_gpu)
        if context.policy.has_never_used:
            self.policy_state.unobserved = max(self.policy_state.unobserved, self.history.most_unobserved())
        return self.policy_state.note(job, context.now)

    def judge(self, context: CycleContext) -> None:
        decisions = [
            decide(rule, self.job, self.history, self.policy_state, context) for rule in context.policy.rules.values()
        ]
        self.policy_state.rule_states = {v.rule: s for v, s in decisions if s.warnings or s.attempts}
        verdicts = [verdict for verdict, _ in decisions]
        self.verdicts = [without_overlap(verdict, verdicts, context.policy.rules) for verdict in verdicts]

    def due(self, step: Step, *, rehearsal: bool = False) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.step is step and verdict.rehearsal is rehearsal]

    def withhold(self, verdict: Verdict, doubt: Doubt) -> None:
        """Removes the step that is due from this verdict, and adds the doubt to its reason."""
        reason = f"{verdict.reason}; {doubt.reason}"
        kept = replace(verdict, step=None, obstacle=doubt.obstacle, reason=reason, exclusion=doubt.exclusion)
        self.verdicts = [kept if each is verdict else each for each in self.verdicts]

    def lapse_warnings(self) -> None:
        states = self.policy_state.rule_states
        states |= {rule: each.without_warning(lapsed=True) for rule, each in states.items() if each.warning}

    def try_warning(self, rule: Rule, context: CycleContext) -> int:
        """Counts an attempt and returns its number. Call it before mailing, so that a crash delays the retry too."""
        rule_state = self._rule_state(rule, context)
        retry = context.now + _backoff(context.policy.interval, rule_state.attempts, rule.over)
        self.policy_state.rule_states[rule.name] = replace(
            rule_state.mail_from(retry), attempts=rule_state.attempts + 1
        )
        return rule_state.attempts + 1

    def warn_again_by(self, rule: str, latest: float) -> None:
        """Shortens the wait after an attempt that failed with a temporary error."""
        rule_state = self.policy_state.rule_states[rule]
        self.policy_state.rule_states[rule] = rule_state.mail_from(min(rule_state.next_mail, latest))

    def warned(self, rule: Rule, verdict: Verdict, accepted: float, context: CycleContext) -> None:
        """The mail server took the warning, or its reminder, at the tick `accepted`."""
        rule_state = self._rule_state(rule, context)
        if verdict.deadline is not None and not verdict.rehearsal:
            self.policy_state.signals = 0  # the mail promises one
        if verdict.warned and rule_state.warning:
            in_breach = (rule.cancel_after or 0) - (rule.remind_before or 0)
            warning = replace(rule_state.warning, reminded=True, in_breach=in_breach, counted_to=accepted)
            self.policy_state.rule_states[rule.name] = replace(
                rule_state, warning=warning, attempts=0, remind_from=NEVER
            )
            return
        highs = (each.high * rule.scale(each.power_limit) for each in verdict.evidence if each.gpu in verdict.accused)
        high = max(highs, default=float(rule.below))
        self.policy_state.rule_states[rule.name] = RuleState(
            rule_state.terms,
            ActiveWarning(verdict.accused, judged=accepted, counted_to=accepted, proven=context.now, high=high),
            warnings=rule_state.warnings + 1,
            warn_from=accepted + _backoff(2 * rule.over, rule_state.warnings, DAY),
            no_deadline=verdict.deadline is None,
        )
        if self.job.array:
            context.pace(rule).array_warnings[array_key(rule, self.job)] = accepted + (rule.cancel_after or rule.over)

    def try_cancelling(self, rule: Rule, context: CycleContext) -> None:
        rule_state = self._rule_state(rule, context)
        retry = context.now + _backoff(3 * context.policy.interval, rule_state.attempts, rule.over)
        self.policy_state.rule_states[rule.name] = replace(
            rule_state, attempts=rule_state.attempts + 1, cancel_from=retry
        )
        context.pace(rule).cancels[limit_key(self.job)] = context.now
        self.policy_state.rehearsed_cancel |= context.policy.rehearses(rule)

    def signal_due(self, rule: Rule, context: CycleContext) -> SignalRequest | None:
        """The signal that the job must get before it is ended. One from long ago is repeated: it may have worked on."""
        state = self.policy_state
        # Saving can count as waking up, which spares the job for a quarter of the window.
        lately = context.now - state.saving_until <= rule.over / 4 + max(3 * context.policy.interval, 10 * MINUTE)
        saved = state.signals >= MOST_SIGNALS or (state.signals and lately and not state.signal_owed)
        return None if saved or state.came_back else signal_request(rule, self.job)

    def signalled(self, rule: Rule, context: CycleContext) -> None:
        """The scheduler took the signal, so the attempt that `try_cancelling` counted has succeeded."""
        self.policy_state.signals += 1
        self.policy_state.signal_owed = False
        self.policy_state.rule_states[rule.name] = replace(
            self._rule_state(rule, context), attempts=0, cancel_from=NEVER
        )

    def _rule_state(self, rule: Rule, context: CycleContext) -> RuleState:
        return self.policy_state.rule_states.get(rule.name) or RuleState(context.policy.terms[rule.name])


def _backoff(first: float, times: int, longest: float) -> float:
    return min(first * (1 << min(times, 30)), max(longest, first))
