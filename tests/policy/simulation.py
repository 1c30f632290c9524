"""Plays one job's history through the policy, and checks what it does against the truth.

`python -m tests.policy.simulation 100000` is the long form.
"""

import random
import sys
from collections import Counter
from datetime import datetime
from statistics import fmean

from jobwarden.model.job import State
from jobwarden.model.rule import Rule
from jobwarden.model.settings import Duration, Percent
from jobwarden.model.verdict import Step
from jobwarden.policy.case import Case, ClusterCase
from jobwarden.policy.history import readings_of
from jobwarden.policy.review import review
from jobwarden.policy.situation import Policy, Situation
from jobwarden.policy.subject import Subject
from tests.support.world import fake_job

SLICE = 20  # seconds for which a load holds
INTERVAL = 60
BELOW = 0.1
FAULTS = ("gap", "lost state", "requeue", "duplicate", "old replica", "no scrape", "clock step", "suspend", "away")


def random_story(rng):
    """The rule's keys, and the episodes: each GPU's load for some slices, with a fault or none."""
    gpus, faults = rng.randint(1, 2), rng.choice([0, 0.1, 0.4])
    loads = rng.choice([(0, 0, 0, 0.05, 1), (0, 0.05, 0.099, 0.1, 0.101, 0.3), (0, 0, 0, 0, 0, 0.5, 1)])
    rule = rng.choice(["all", "any", "mean"]), rng.choice([240, 300, 600]), rng.choice([60, 300]), rng.choice([0, 100])
    episodes = [
        (
            rng.choice([1, 1, 2, 5, 9, 20]),
            [rng.choice(loads) for _ in range(gpus)],
            rng.choice(FAULTS) if rng.random() < faults else None,
        )
        for _ in range(rng.randint(3, 16))
    ]
    return rule, episodes


class Simulation:
    def __init__(self, gpus, over, cancel_after, grace, count):
        self.rule = Rule(
            name="idle",
            metric="gpu_utilization",
            below=Percent(BELOW),
            over=Duration(over),
            cancel_after=Duration(cancel_after),
            grace=Duration(grace),
            gpus=gpus,
        )
        self.policy, self.cluster = Policy([self.rule], "enforce", INTERVAL, 20), ClusterCase.new()
        self.now, self.wall = 0, 1.8e9
        self.fake = fake_job("1", self.wall, [0] * count, nodes=count)
        self.scrapes, self.cancelled = [[]], False
        self._new_run()

    def _new_run(self):
        self.subject, self.read_clocks = Subject(1, self.fake.job, Case()), {0}
        self.truth, self.warned = [], None  # each slice's loads, or None while suspended; when, and of which GPUs

    def play(self, slices, loads, fault=None):
        fake = self.fake
        if fault == "lost state":
            fake.lose_state()
        elif fault == "requeue":
            fake.requeue(self.wall)
            self._new_run()
        elif fault == "clock step":
            self.wall += 86400 * (1 if slices % 2 else -1)
        suspended = fault == "suspend"
        fake.change(state=State.SUSPENDED if suspended else State.RUNNING)
        if suspended:
            fake.change(last_suspend=self.now + 1.0)
        fake.loads = [None, *loads[1:]] if fault == "gap" else loads
        for _ in range(slices):
            if self.cancelled:
                return
            self.now, self.wall = self.now + SLICE, self.wall + SLICE
            fake.advance(SLICE)
            self.truth.append(None if suspended else loads)
            if self.now % INTERVAL == 0:
                self._cycle(fault)

    def _cycle(self, fault):
        self.scrapes.append(self.fake.readings())
        if fault == "away":
            return
        newest, older = self.scrapes[-1], self.scrapes[-2]
        seen = {"duplicate": newest + older + newest, "old replica": self.scrapes[-3:][0], "no scrape": []}
        job, subject, local = self.fake.job, self.subject, datetime.fromtimestamp(self.wall)
        situation = Situation(policy=self.policy, cluster=self.cluster, now=self.now, wall=self.wall, local=local)
        readings = readings_of(job, seen.get(fault, newest))
        # One that arrives after a newer one divides no step.
        self.read_clocks.add(max(*self.read_clocks, *(reading.clock for reading in readings), 0))
        subject.observe(job, readings, situation)
        review([subject], situation)
        (verdict,) = subject.verdicts
        # A store that lags can hide the newest minutes. All before them must still be judged rightly.
        lag = self.fake.clock - max(self.read_clocks)
        if verdict.step is Step.WARN:
            self.warned = self.now, verdict.accused
            subject.warned(self.rule, verdict, self.now, situation)
        elif verdict.step is Step.ALL_CLEAR:
            self.warned = None
        elif verdict.step is Step.CANCEL:
            assert fault == "old replica" or lag == 0, "cancelled on old readings"
            self._check_cancellation(verdict, self.truth[: len(self.truth) - round(lag / SLICE)])
            self.cancelled = True

    def _check_cancellation(self, verdict, truth):
        rule = self.rule
        assert self.warned, "cancelled without a warning for this run"
        warned_at, warned_of = self.warned
        assert self.now - warned_at >= rule.cancel_after, "cancelled before the deadline"
        assert set(verdict.accused) <= set(warned_of), "cancelled for other GPUs than the warning named"
        assert len(truth) * SLICE >= rule.grace + rule.over, "the window reaches into the grace"
        assert None not in self.truth[-round(rule.over / SLICE) :], "suspended within the window"
        accused = [int(uuid.rpartition("-")[2]) for uuid in verdict.accused]
        assert rule.gpus == "any" or len(accused) == len(self.fake.loads)
        before, last = sorted(self.read_clocks)[-2:]
        for span in (rule.over, max(rule.over / 4, last - before), last - before):
            uses = [_true_use(truth, gpu, span) for gpu in accused]
            assert (fmean(uses) if rule.gpus == "mean" else max(uses)) < BELOW, f"it used {uses} in the last {span}s"


def _true_use(truth, gpu, span):
    whole, part = divmod(span, SLICE)
    loads = [each[gpu] if each else 0 for each in reversed(truth[-int(whole) - 1 :])]
    return (sum(loads[: int(whole)]) * SLICE + (loads[int(whole)] * part if part else 0)) / span


def check(rule, episodes, final_load):
    """Plays the story, and then lets the job sit idle and observed. Returns when it was cancelled."""
    simulation = Simulation(*rule, count=len(episodes[0][1]))
    for episode in episodes:
        simulation.play(*episode)
    if simulation.cancelled:
        return "in the story"
    _, over, cancel_after, grace = rule
    repeats = max((standing.warnings for standing in simulation.subject.case.standings.values()), default=0)
    patience = grace + over + over * 2 ** (repeats + 1) + cancel_after + 6 * INTERVAL
    simulation.play(patience // SLICE, [final_load] * len(episodes[0][1]))
    assert simulation.cancelled, "a plainly idle job escaped"
    return "once plainly idle"


def check_seed(seed):
    rng = random.Random(seed)
    try:
        return check(*random_story(rng), rng.choice([0, 0.05]))
    except AssertionError as error:
        raise AssertionError(f"seed {seed}: {error}") from error


if __name__ == "__main__":
    outcomes = Counter(map(check_seed, range(int(sys.argv[1]))))
    print(f"{outcomes.total()} histories, no wrong cancellation and no escape; cancelled {dict(outcomes)}")
