"""Plays rules over traces through the live policy's code, at only the steps at which a run can be in breach.

Most runs are busy at most steps, and judging them there would take far longer than reading the history.
"""

from collections import defaultdict
from itertools import compress
from math import floor
from operator import sub

from msgspec.structs import replace

from jobwarden.assess.policies import outcome_of
from jobwarden.assess.record import Estimate, RuleOutcome
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.evaluator.replay.player import Fate, Replay
from jobwarden.evaluator.replay.trace import RunTrace
from jobwarden.evaluator.replay.traced_past import cycle_at
from jobwarden.model.rule import Rule
from jobwarden.model.units import HOUR


class Trial:
    """Of rules that apply together."""

    def __init__(self, rules: list[Rule], step: float, config: EvaluatorConfig) -> None:
        self._replay = Replay([replace(rule, mode=None) for rule in rules], step, config, holds=False)
        self._rules, self._step = {rule.name: rule for rule in rules}, step
        self._longest = max(rule.over for rule in rules)
        self._played: set[int] = set()  # the runs of the last step

    def play(self, chunk: range, runs: list[RunTrace]) -> None:
        due: defaultdict[int, list[RunTrace]] = defaultdict(list)
        for run in runs:
            if (steps := run.steps(chunk)) and not self._cancelled(run):
                suspect = set[int]().union(*(_suspect_steps(rule, run, steps) for rule in self._rules.values()))
                # The step after a breach ends the warning.
                for step in suspect.union(step + 1 for step in suspect):
                    if step in steps:
                        due[step].append(run)
        for step in chunk:
            playing = [run for run in due[step] if not self._cancelled(run)]
            for run in playing:
                if run.id not in self._played:
                    self._recall(run, step)
            if playing or self._played:
                self._replay.play(cycle_at(step, self._step, playing))
            self._played = {run.id for run in playing}
        for run in runs:
            if fate := self._cancelled(run):
                self._follow(run, fate)

    def outcomes(self, distrusted: set[int]) -> list[RuleOutcome]:
        fates, outcomes = [fate for id, fate in self._replay.fates.items() if id not in distrusted], []
        for name, rule in self._rules.items():
            warned = [fate for fate in fates if name in fate.warnings]
            cancelled = [fate for fate in warned if fate.cancelled_at and fate.rule == name]
            freed, regret = sum(fate.gpu_hours_freed for fate in cancelled), sum(fate.regret for fate in cancelled)
            figures = (Estimate(figure, figure) for figure in (len(warned), len(cancelled), freed, regret))
            outcomes.append(outcome_of(rule, *figures))
            outcomes[-1].jobs = warned
        return outcomes

    def _cancelled(self, run: RunTrace) -> Fate | None:
        fate = self._replay.fates.get(run.id)
        return fate if fate and fate.cancelled_at else None

    def _recall(self, run: RunTrace, step: int) -> None:
        earlier = run.steps(range(max(step - run.steps_in(self._longest), run.first), step))
        peaks = {name: max(gpu.peaks[: step - run.first]) for name, gpu in run.gpus.items()}
        self._replay.recall(run.id, run.job_at(step), ((n * self._step, run.readings_at(n)) for n in earlier), peaks)

    def _follow(self, run: RunTrace, fate: Fate) -> None:
        """Regret goes by single samples, since a long step would hide a short burst of work."""
        cancelled_at, rule = fate.cancelled_at or 0, self._rules[fate.rule]
        fate.gpu_hours_freed = run.totals.gpus * (run.totals.end - cancelled_at) / HOUR
        if not fate.regret:
            after = max(round(cancelled_at / self._step) - run.first, 0) + 1
            peaks = [run.gpus[name].peaks[after:] for name in self._replay.accused(run.id)]
            if rule.gpus == "mean":
                peaks = [[sum(together) / len(together) for together in zip(*peaks, strict=True)]]
            fate.regret = any(max(each, default=0) >= rule.below for each in peaks)


def _suspect_steps(rule: Rule, run: RunTrace, steps: range) -> set[int]:
    """Of these steps and the one before, at least those at which the run is in breach."""
    window, found = run.steps_in(rule.over), list[set[int]]()
    old_enough = floor((run.job.started + rule.grace + rule.over) / run.step)
    first = max(steps.start - 1, old_enough) - run.first  # as indexes into the run's lists
    for gpu in run.gpus.values():
        stop = steps.stop - run.first
        if rule.only_if and rule.gpus != "mean":
            stop = min(next((n for n, peak in enumerate(gpu.peaks) if peak >= rule.below), stop), stop)
        suspect: set[int] = set()
        if first < stop:
            idle = list(map(sub, gpu.observed[:stop], gpu.busy))
            in_window = map(sub, idle[first:], (idle[:1] * window + idle)[first:])
            enough = map(((1 - rule.below) * rule.over).__lt__, in_window)
            suspect = set(compress(range(run.first + first, run.first + stop), enough))
        if rule.gpus == "all" and not suspect:
            return suspect
        found.append(suspect)
    return set.intersection(*found) if rule.gpus == "all" else set.union(*found)
