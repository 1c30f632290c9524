"""What the policy makes of one job, and why."""

import textwrap
from collections.abc import Iterator

from msgspec import Struct

from jobwarden.ledger.records import EvaluatorStatus, RunRecord
from jobwarden.model.action import ENDINGS, Action, Kind, Outcome
from jobwarden.model.coverage import Exclusion
from jobwarden.model.job import LIVE_STATES, Job, State
from jobwarden.model.rule import Mode
from jobwarden.model.text import counted, printable
from jobwarden.model.units import format_bound, format_duration, format_percent, format_time, format_watts
from jobwarden.model.verdict import Measurement, Obstacle, Status, Verdict, format_use
from jobwarden.policy.extension import TOKEN, unreadable
from jobwarden.policy.parts import asked_for_no_gpu
from jobwarden.policy.signal_request import SIGNAL_TOKEN, unreadable_signal
from jobwarden.report.ending import CAME_BACK, ON_AMD

WIDTH = 80
MOST_MEASUREMENTS = 8

_KINDS = {
    Kind.WARN: "warning",
    Kind.CANCEL: "cancellation",
    Kind.ALL_CLEAR: "all-clear",
    Kind.REQUEUE_HOLD: "requeue and hold",
    Kind.PROTECT: "protection",
    Kind.LIFT: "end of a protection",
    Kind.HOLD_ARRAY: "hold on the array's pending tasks",
    Kind.HOLD_END: "end of the hold",
}
_OUTCOMES = {
    Outcome.DONE: "",
    Outcome.INTENDED: " (under way)",
    Outcome.FAILED: " (failed)",
    Outcome.UNKNOWN: " (outcome unknown)",
    Outcome.REHEARSED: " (only observed)",
}
_OBSTACLES = {
    Obstacle.MODE: "the mode or the rule does not cancel",
    Obstacle.PAUSED: "an admin has paused warnings and cancelling",
    Obstacle.NOT_WARNED: "its owner has not been warned",
    Obstacle.DEADLINE: "its deadline has not come",
    Obstacle.STALE: "its readings are not fresh",
    Obstacle.WOKE_UP: "the newest readings do not show it in breach",
    Obstacle.UNACCOUNTED: "not all of its GPUs are accounted for",
    Obstacle.NOT_RUNNING: "it has not run without a break for a whole window",
    Obstacle.EXEMPT: "it is exempt",
    Obstacle.EXTENDED: "its owner has asked for time",
    Obstacle.PROTECTED: "such a job is only warned",
    Obstacle.LIMIT: "the hourly limit on cancelling is reached",
    Obstacle.HOLD: "warnings and cancelling are on hold",
    Obstacle.NO_DEMAND: "no job waits for its GPUs",
    Obstacle.HOURS: "it is outside the rule's hours",
    Obstacle.RETRY: "cancelling it is tried again later",
}


class Explanation(Struct, frozen=True, kw_only=True):
    cluster: str
    scheduler: str
    jobid: str
    run: int
    user: str
    name: str
    state: State
    started: float
    mode: Mode
    judged: float | None  # when the verdicts were reached; a finished job keeps its last ones
    verdicts: list[Verdict]
    rules: dict[str, str]  # what each forbids
    actions: list[Action]  # oldest first
    extensions: list[float]  # the seconds asked for by each token that the evaluator has seen in the comment
    notes: list[str]
    cancelled: float | None = None  # when jobwarden cancelled this run; the first verdict is then the one it acted on

    @property
    def live(self) -> bool:
        return self.state in LIVE_STATES


def build_explanation(record: RunRecord, actions: list[Action], status: EvaluatorStatus, now: float) -> Explanation:
    job = record.job
    verdicts, rules, cancel = record.verdicts, status.rules, _cancellation(record, actions)
    if cancel and (acted_on := cancel.verdict):  # cycles go on judging a job while it exits
        verdicts = [acted_on, *(verdict for verdict in verdicts if verdict.rule != acted_on.rule)]
        rules = rules | ({acted_on.rule: cancel.rule_text} if cancel.rule_text else {})
    notes = [*status_notes(status, now), *owner_notes(job)] if job.live and not cancel else []
    notes += [CAME_BACK] if job.live and not cancel and record.policy_state.came_back else []
    notes += [ON_AMD] if job.live and any(each.exclusion == Exclusion.UNTRUSTED_AMD for each in verdicts) else []
    notes += _ended_after_signal(record, actions)
    return Explanation(
        cluster=status.cluster,
        scheduler=status.scheduler,
        jobid=job.jobid,
        run=record.run,
        user=job.user,
        name=job.name,
        state=job.state,
        started=job.started,
        mode=status.mode,
        judged=record.judged or None,
        verdicts=verdicts,
        rules={verdict.rule: rules[verdict.rule] for verdict in verdicts if verdict.rule in rules},
        actions=actions,
        extensions=record.policy_state.requests,
        notes=notes,
        cancelled=cancel.at if cancel else None,
    )


def _cancellation(record: RunRecord, actions: list[Action]) -> Action | None:
    """The cancellation that ended this run, or that the scheduler accepted and is carrying out."""
    if record.job.state in (State.RUNNING, State.SUSPENDED):
        return None
    for action in reversed(actions):
        under_way = action.outcome is Outcome.INTENDED and action.request == "accepted"
        if action.kind in ENDINGS and action.run_id == record.id and (under_way or action.outcome is Outcome.DONE):
            return action
    return None


def _ended_after_signal(record: RunRecord, actions: list[Action]) -> list[str]:
    done = [action for action in actions if action.run_id == record.id and action.outcome is Outcome.DONE]
    if record.job.live or not record.job.ended or not done or done[-1].kind is not Kind.SIGNAL:
        return []
    later = format_duration(max(record.job.ended - done[-1].at, 0))
    return [f"jobwarden sent the signal that the job asked for, and the job ended {later} later."]


def owner_notes(job: Job) -> list[str]:
    """Notes on unreadable tokens and on GPUs held through --exclusive, for a warning and for `explain`."""
    notes = []
    if tokens := unreadable(job.comment):
        written = ", ".join(f"`{token}`" for token in tokens)
        notes.append(f"The job's comment has {written}, which cannot be read and gives no time. Write it as {TOKEN}2h.")
    if token := unreadable_signal(job):
        notes.append(
            f"The job's comment has `{token}`, which cannot be used and asks for nothing. Write it as"
            f" {SIGNAL_TOKEN}USR1@120, with B: before the name for a batch script."
        )
    if asked_for_no_gpu(job):
        notes.append(
            f"The job asked for no GPU, but --exclusive, its own or its partition's, gave it all {job.gpu_count} of"
            " its nodes, and nobody else can use them. Leave --exclusive out, or use nodes without GPUs."
        )
    elif job.unasked_gpus:
        asked = job.gpu_count - job.unasked_gpus
        notes.append(
            f"The job asked for {counted(asked, 'GPU')} and holds {job.gpu_count} through --exclusive."
            f" It is judged by its busiest {asked}."
        )
    return notes


def status_notes(status: EvaluatorStatus, now: float) -> Iterator[str]:
    if not status.at:
        yield "The evaluator has not finished a cycle yet."
    elif now - status.at > max(3 * status.interval, 30):
        yield f"The evaluator last finished a cycle {format_duration(now - status.at)} ago, so this may be out of date."
    if status.pause:
        yield f"Warnings and cancelling are paused: {status.pause}"
    if status.hold:
        yield f"Warnings and cancelling are on hold: {status.hold}"


def verdict_facts(verdict: Verdict, explanation: Explanation) -> Iterator[tuple[str, str]]:
    """Labelled lines on where the job stands, for the terminal and the page."""
    if verdict.status is not Status.UNMATCHED and (rule := explanation.rules.get(verdict.rule)):
        yield "Rule", rule
    yield "Why", verdict.reason
    if not explanation.live or explanation.cancelled:
        return
    if verdict.rehearsal and verdict.status is Status.BREACH:
        yield "Mode", "the rule only observes: nobody is told and nothing is cancelled"
    elif verdict.warned and not verdict.rehearsal:
        yield "Warned", "yes"
    if verdict.obstacle:
        yield "Kept", f"{_OBSTACLES.get(verdict.obstacle, 'a condition fails')} ({verdict.obstacle})"
    if verdict.deadline:
        would = "would be" if verdict.rehearsal else "is"
        when = f" then{verdict.deadline_caveat}" if verdict.deadline_caveat else " no sooner"
        yield "Deadline", f"{format_time(verdict.deadline)}; it {would} cancelled{when}, and only if still in breach"
    if verdict.extended_until:
        yield "Extended", f"until {format_time(verdict.extended_until)}"
    if verdict.extension_left is not None:
        left = verdict.extension_left
        yield "Extension", f"the owner may add {format_duration(left)}" if left else "all used"


def measurement_text(measurement: Measurement) -> str:
    place = measurement.node + (f" GPU {measurement.index}" if measurement.index is not None else "")
    limit, bounds = measurement.power_limit, (measurement.low, measurement.high)
    low, high = (format_watts(share * limit) if limit else format_percent(share) for share in bounds)
    if measurement.bound:
        low, high = format_bound(measurement.low, upper=False), format_bound(measurement.high, upper=True)
    gaps = f" ({low} to {high}, allowing for gaps)" if measurement.high - measurement.low >= 0.005 else ""
    return f"{place}: {measurement.use_text}{gaps}"


def evidence_lines(verdict: Verdict) -> list[str]:
    """A line for each GPU or node, the least used first."""
    ranked = sorted(verdict.evidence, key=lambda measurement: measurement.high)
    shown, rest = ranked[:MOST_MEASUREMENTS], ranked[MOST_MEASUREMENTS:]
    more = [f"and {len(rest)} more, at up to {_most_text(rest)}"] if rest else []
    return [*map(measurement_text, shown), *more]


def _most_text(measurements: list[Measurement]) -> str:
    in_watts = all(each.power_limit for each in measurements)
    most = max(measurements, key=lambda each: each.high * (each.power_limit or 1) if in_watts else each.high)
    return format_bound(most.high, upper=True) if most.bound else format_use(most.high, [most] if in_watts else [])


def action_title(action: Action) -> str:
    return _KINDS.get(action.kind, action.kind.replace("_", " ")) + _OUTCOMES[action.outcome]


def action_detail(action: Action) -> str:
    reason = f"{action.verdict.rule}: {action.verdict.reason}" if action.verdict else ""
    return "; ".join(filter(None, (reason, action.detail if action.detail not in reason else "")))


def render_explanation(explanation: Explanation) -> str:
    return "\n".join(_lines(explanation))


def _lines(explanation: Explanation) -> Iterator[str]:
    name = f" ({printable(explanation.name, 40)})" if explanation.name else ""
    run = f", run {explanation.run}" if explanation.run else ""
    yield from wrap(f"Job {explanation.jobid}{name} of {explanation.user}{run}: {explanation.state}")
    if explanation.cancelled:
        exiting = " The job is still exiting." if explanation.live else ""
        held = any(each.kind is Kind.REQUEUE_HOLD and each.at == explanation.cancelled for each in explanation.actions)
        done = "requeued and held" if held else "cancelled"
        yield from wrap(f"jobwarden {done} it on {format_time(explanation.cancelled)}.{exiting}")
    elif explanation.judged:
        judged = "Judged" if explanation.live else "Last judged"
        yield f"{judged} {format_time(explanation.judged)}; the mode is {explanation.mode}."
    for note in explanation.notes:
        yield from wrap(note)
    if not explanation.verdicts:
        yield "No rule has judged this job."
    for verdict in explanation.verdicts:
        yield f"\n{printable(verdict.rule)}: {verdict.status}"
        for label, text in verdict_facts(verdict, explanation):
            yield from wrap(text, f"  {label:<10} ")
        for number, text in enumerate(evidence_lines(verdict)):
            yield from wrap(text, f"  {'' if number else 'Evidence':<10} ")
    yield "\nActions" if explanation.actions else "\nNo action has been taken."
    for action in explanation.actions:
        yield f"  {format_time(action.at)}  {action_title(action)}"
        yield from wrap(action_detail(action), "    ")


def wrap(text: str, lead: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text, 2000), WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )
