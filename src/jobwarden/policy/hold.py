"""Holds warnings and cancelling while many owners' jobs go quiet together, as in a file-system outage."""

from collections import Counter
from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

from jobwarden.model.job import State
from jobwarden.model.rule import Rule
from jobwarden.model.rule_metrics import CANCELLING_ON_GPUS, CPU_UTILIZATION
from jobwarden.model.units import DAY, MINUTE
from jobwarden.policy.context import CycleContext
from jobwarden.policy.evidence import job_share, uncut_span
from jobwarden.policy.judged_run import JudgedRun
from jobwarden.policy.parts import Part, asked_for_no_gpu, least_work, sampled_part
from jobwarden.policy.protections import protection_for
from jobwarden.policy.selection import exemption_for, matches
from jobwarden.policy.state import NEVER, Hold

FEWEST_JOBS = 5
FEWEST_OWNERS = 3
REPEAT_WITHIN = 2 * DAY  # so that a nightly pause counts as a repeat
REMIND_EVERY = DAY


class _Course(Enum):
    GOES_ON = auto()
    OVER = auto()
    UNSEEN = auto()  # no job shows the outage, but its jobs may only be missing from one answer of the scheduler


class _Vote(NamedTuple):
    """The owners, split by whether most of their jobs are quiet or working. A tie counts as quiet."""

    quiet: set[str]
    working: set[str]

    @classmethod
    def of(cls, quiet: list[JudgedRun], working: list[JudgedRun]) -> "_Vote":
        balance = Counter(run.job.user for run in working)
        balance.subtract(run.job.user for run in quiet)
        at_work = {owner for owner, jobs in balance.items() if jobs > 0}
        return cls(balance.keys() - at_work, at_work)


def update_hold(runs: Collection[JudgedRun], context: CycleContext) -> None:
    cluster, rules = context.cluster, _watched(context.policy.rules.values())
    for rule in rules:
        for run in runs:
            _note_activity(rule, run, context)
    if hold := cluster.hold or cluster.lapsed:
        _follow(hold, rules, runs, context)
    for rule in rules:
        if outage := _outage(rule, runs, context):
            hold = cluster.hold = cluster.hold or outage
            while hold.metric != outage.metric:
                hold.other = hold.other or outage
                hold = hold.other
            hold.runs |= outage.runs
            hold.owners |= outage.owners
            cluster.lapsed = None
    if hold := cluster.hold:
        window = min(rule.over for rule in rules)
        hold.minor &= context.now - hold.began < window
        if not hold.minor and (hold.told is None or context.now - hold.told >= REMIND_EVERY):
            hold.told = context.now


def release(context: CycleContext) -> None:
    """An admin's `resume`: ends any hold, and starts every breach clock again."""
    cluster = context.cluster
    cluster.hold, cluster.released, cluster.stopped = None, context.now, context.now
    cluster.lapsed = None


def _watched(rules: Collection[Rule]) -> list[Rule]:
    """Of each metric, the rules that cancel. On GPUs, failing those, the rules that warn."""
    watched = []
    for metric in (*CANCELLING_ON_GPUS, CPU_UTILIZATION.name):
        own = [rule for rule in rules if rule.metric == metric]
        watched += [rule for rule in own if rule.cancel_after] or [rule for rule in own if rule.on_gpus]
    return watched


def _note_activity(rule: Rule, run: JudgedRun, context: CycleContext) -> None:
    quiet_since = run.policy_state.quiet_since
    match _is_busy(rule, run, context, read_since=context.now):
        case True:
            quiet_since[rule.name] = None
        case False if quiet_since.get(rule.name, NEVER) is None:
            quiet_since[rule.name] = context.now


def _is_busy(rule: Rule, run: JudgedRun, context: CycleContext, read_since: float = NEVER) -> bool | None:
    """True if proven busy, False if proven idle, else None. The span is short, so a hold begins before any warning."""
    job = run.job
    if not rule.on_gpus and job.holds_gpus:
        return None
    tracks = {part: track for (metric, part), track in run.history.tracks.items() if metric == rule.metric}
    if job.state is not State.RUNNING or not any(track.read_at >= read_since for track in tracks.values()):
        return None
    lows, highs = [], []
    for gpu, track in tracks.items():
        span = uncut_span(rule, min(rule.over / 4, 5 * MINUTE), track, context.policy.interval)
        part = sampled_part(rule, Part("", gpu, None, track), run.history, span) if rule.sampled else track
        if isinstance(part, str):
            return None
        bounds = part.bounds(span)
        lows.append(least_work(part, run.history, span) if isinstance(part, Part) else bounds.low)
        highs.append(bounds.high)
    if job_share(rule, job, lows) >= rule.below:
        return True
    return False if job_share(rule, job, highs) < rule.below else None


def _covers(rule: Rule, run: JudgedRun, context: CycleContext) -> bool:
    return _matches(rule, run) and not _is_exempt(rule, run, context)


def _matches(rule: Rule, run: JudgedRun) -> bool:
    return matches(rule, run.job, run.history.models)


def _is_exempt(rule: Rule, run: JudgedRun, context: CycleContext) -> bool:
    exemption = exemption_for(rule, run.job, context.local.date(), run.history.models)
    return bool(exemption or protection_for(run.job, context.protections))


def _outage(rule: Rule, runs: Collection[JudgedRun], context: CycleContext) -> Hold | None:
    """A new hold if most owners under the rule just went quiet. Jobs outside `match` count toward the minimums."""
    cluster, now = context.cluster, context.now
    lately = max(now - rule.over, cluster.released)
    quiet, busy = [], []
    for run in runs:
        since = run.policy_state.quiet_since.get(rule.name, NEVER)
        if since is None:
            busy.append(run)
        elif since >= lately:
            quiet.append(run)
    if len(quiet) < FEWEST_JOBS:
        return None
    quiet, busy = ([each for each in group if not _is_exempt(rule, each, context)] for group in (quiet, busy))
    own_quiet, own_busy = ([each for each in group if _matches(rule, each)] for group in (quiet, busy))
    for jobs, vote in ((own_quiet, _Vote.of(own_quiet, own_busy)), (quiet, _Vote.of(quiet, busy))):
        if len(vote.quiet) <= len(vote.working):
            return None
        if len(jobs) >= FEWEST_JOBS and len(vote.quiet) >= FEWEST_OWNERS:
            owners = f"{len(vote.quiet)} of the {len(vote.quiet) + len(vote.working)} owners who were recently at work"
            return Hold(
                rule.name,
                {run.id for run in own_quiet},
                f"{len(jobs)} jobs of {owners} went quiet together",
                began=now,
                owners={run.job.user for run in own_quiet},
                unaffected={run.id for run in busy},
                minor=now - cluster.hold_ended < REPEAT_WITHIN,
                metric=rule.metric,
            )
    return None


def _follow(hold: Hold, rules: list[Rule], runs: Collection[JudgedRun], context: CycleContext) -> None:
    """Ends the hold once the cluster works again. While no job shows the outage, moves it to `cluster.lapsed`."""
    cluster = context.cluster
    if hold.began == NEVER:  # saved by a release that did not keep it
        hold.began = hold.told = context.now
    course = _joint_course(hold, rules, runs, context)
    if course is _Course.GOES_ON:
        cluster.hold, cluster.lapsed = hold, None
        return
    if course is _Course.OVER and cluster.hold and not hold.minor:
        cluster.recovered = context.now
    _end(hold, context)
    cluster.lapsed = hold if course is _Course.UNSEEN else None


def _joint_course(hold: Hold, rules: list[Rule], runs: Collection[JudgedRun], context: CycleContext) -> _Course:
    """Over all of the hold's metrics. Drops those under which it is over."""
    course = _course(hold, rules, runs, context)
    if other := hold.other:
        its_course = _joint_course(other, rules, runs, context)
        if its_course is _Course.OVER:
            hold.other = None
        elif course is _Course.OVER:
            hold.rule, hold.metric, hold.other = other.rule, other.metric, other.other
            hold.runs, hold.owners, hold.unaffected, course = other.runs, other.owners, other.unaffected, its_course
        elif its_course is _Course.GOES_ON:
            course = its_course
    return course


def _course(hold: Hold, rules: list[Rule], runs: Collection[JudgedRun], context: CycleContext) -> _Course:
    """By the hold's own metric only: busy CPUs do not show that GPUs can work again."""
    if not (rules := [rule for rule in rules if rule.metric == hold.metric]):
        return _Course.UNSEEN
    rule = next((rule for rule in rules if rule.name == hold.rule), rules[0])
    stopped, never_began, working = _witnesses(hold, rule, rules, runs, context)
    vote = _Vote.of(stopped + never_began, working)
    outnumbered = (len(vote.working), len(working)) > (len(vote.quiet), len(stopped) + len(never_began))
    if outnumbered or 2 * len(vote.working & hold.owners) > len(hold.owners) > 0:
        return _Course.OVER
    return _Course.GOES_ON if stopped or len(vote.quiet) >= FEWEST_OWNERS else _Course.UNSEEN


def _witnesses(
    hold: Hold, rule: Rule, rules: list[Rule], runs: Collection[JudgedRun], context: CycleContext
) -> tuple[list[JudgedRun], list[JudgedRun], list[JudgedRun]]:
    """The jobs that stopped working, those that started in the hold and never worked, and those that began to work.

    Adds to the hold the jobs that have stopped since it began.
    """
    stopped, never_began, working, lasted = [], [], [], context.now - hold.began
    for run in runs:
        job, since = run.job, run.policy_state.quiet_since.get(rule.name, NEVER)
        if asked_for_no_gpu(job) or not any(_covers(each, run, context) for each in rules):
            continue
        if since is None:
            if run.id not in hold.unaffected:
                working.append(run)
        elif run.id in hold.runs or (context.cluster.hold and since >= hold.began):
            stopped.append(run)
            hold.runs.add(run.id)
            hold.owners.add(job.user)
            hold.unaffected.discard(run.id)
        elif since == NEVER and job.elapsed < lasted and _is_busy(rule, run, context) is False:
            never_began.append(run)
    return stopped, never_began, working


def _end(hold: Hold, context: CycleContext) -> None:
    cluster = context.cluster
    if cluster.hold:
        cluster.hold, cluster.released, cluster.hold_ended = None, context.now, context.now
        if not hold.minor:
            cluster.stopped = context.now
