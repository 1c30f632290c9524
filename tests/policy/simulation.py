"""Plays a random cluster through the real evaluator and ledger, and checks both promises against the truth.

Nothing is cancelled that worked since its last warning. Once the faults end, an idle job is cancelled within
`Cluster.bound`, or else `status` gives a true reason. `python -m tests.policy.simulation 5000` is the long form.
"""

import logging
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from math import ceil
from pathlib import Path

from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.model.job import State
from jobwarden.model.readings import Mapping
from tests.policy.truth import INTERVAL, SLICE, Truth, check_cancellation
from tests.support.world import World

LOADS = [(0, 0, 0, 0.05, 1), (0, 0.05, 0.099, 0.1, 0.101, 0.3), (0, 0, 0, 0, 0, 0.5, 1), (0,), (0.9, 0.9, 0.9, 0)]
JOB_FAULTS = ("unobserved", "unproven", "silent", "lost state", "requeue", "suspend", "extend", "end")
CLUSTER_FAULTS = ("read", "queue", "mail", "lookup", "cancel", "away", "reboot", "lag", "slow", "clock", "pause")
CLOSED_FOR = 20 * 60  # the part of the day that `cancel_hours` leaves out


def random_rule(rng, name, start):
    closes = start + timedelta(minutes=rng.randint(20, 90))
    optional = {
        "grace": "200s",
        "only_if": "never_used",
        "max_extension": "10m",
        "cancel_only_if_waiting": True,
        "cancel_hours": f"{closes + timedelta(seconds=CLOSED_FOR):%H:%M}-{closes:%H:%M}",
        "hold_array_after": 2,
        "match": {"partitions": ["gpu"]},
        "exempt": [{"users": ["user0"]}, {"qos": ["urgent"]}],
    }
    rule = {"name": name, "metric": "gpu_utilization", "below": "10%", "gpus": rng.choice(["all", "any", "mean"])}
    rule |= {"over": rng.choice(["10m", "15m"]), "cancel_after": rng.choice(["2m", "5m", "20m"])}
    rule |= {key: value for key, value in optional.items() if rng.random() < 0.25}
    return rule | ({"mode": rng.choice(["warn", "observe"])} if rng.random() < 0.08 else {})


class Cluster(World):
    def __init__(self, state_dir, seed):
        self.rng = rng = random.Random(seed)
        start = datetime.fromtimestamp(1_800_000_000)
        rules = [random_rule(rng, name, start) for name in ["one", "two"][: rng.choice([1, 1, 2])]]
        self.trusted, self.limit = rng.random() < 0.3, rng.choice([3, 100, 100, 100])
        config = {"limits": {"cancels_per_hour": self.limit}} | ({"trusted_hardware": ["mig"]} if self.trusted else {})
        super().__init__(state_dir, *rules, **config)
        self.rules = {rule.name: rule for rule in self._wiring().config.rules}
        self.owners, self.fault_rate = rng.randint(1, 7), rng.choice([0, 0.1, 0.3])
        self.lag = self.usual_lag = rng.choice([0, 0, 20, 60])
        self.lookup_time = rng.choice([0, 0, SLICE])
        self.paused, self.outage_since, self.scripted, self.cancels = False, None, True, []
        self.waiting = frozenset(["gpu", "debug"])
        self.outcomes = Counter()

    @property
    def now(self):
        return self.clock.uptime

    @property
    def live(self):
        return [fake for fake in self.jobs if fake.job.live]

    def start_job(self, load=None, user=None):
        """With a load, a plain job that keeps it."""
        rng, count, number = self.rng, self.rng.choice([1, 1, 2, 3]), len(self.jobs) + 1
        user = user or f"user{rng.randrange(self.owners)}"
        odd = {
            "partition": "debug",
            "qos": "urgent",
            "protected": "it is part of a heterogeneous job",
            "unasked_gpus": rng.randint(1, max(count - 1, 1)),
            "array": f"9{user[4:]}",
        }
        facts = {key: value for key, value in odd.items() if load is None and rng.random() < 0.12}
        fake = self.submit(*[0] * count, nodes=rng.randint(1, min(count, 2)), prefix=f"n{number}-", user=user, **facts)
        fake.truth, fake.true_loads, fake.left = Truth(self.now, count), [load or 0] * count, 0
        fake.habits, fake.blind, fake.reacts = None if load is not None else rng.choice(LOADS), False, rng.random()
        if load is None and rng.random() < 0.12:
            fake.sliced, fake.has_process = True, rng.random() < 0.5
            fake.false_zero = fake.has_process and not self.trusted and rng.random() < 0.5
        return fake

    def mend(self, fake):
        fake.blind, fake.mapping, fake.silent_nodes = False, Mapping.PROVEN, set()
        fake.change(state=State.RUNNING)

    def next_episode(self, fake):
        rng = self.rng
        self.mend(fake)
        fake.left = rng.choice([1, 2, 5, 9, 20, 60, 120])
        fake.true_loads = [rng.choice(fake.habits) for _ in fake.true_loads]
        match rng.choice(JOB_FAULTS) if rng.random() < self.fault_rate else None:
            case "unobserved":
                fake.blind = True
            case "unproven":
                fake.mapping = Mapping.UNPROVEN
            case "silent":
                fake.silent_nodes = {fake.job.nodes[-1].node}
            case "lost state":
                fake.lose_state()
            case "requeue":
                fake.requeue(self.clock.wall())
                fake.change(comment="")
                fake.truth = Truth(self.now, len(fake.true_loads))
            case "suspend":
                fake.change(state=State.SUSPENDED, last_suspend=self.now)
            case "extend":
                fake.change(comment=f"{fake.job.comment} jobwarden:idle-ok=7m")
                fake.truth.extended.append((self.now, 420))
            case "end":
                fake.change(state=State.COMPLETED)

    def pass_time(self, seconds):
        for _ in range(int(seconds) // SLICE):
            for fake in self.live:
                fake.left -= 1
                if self.scripted and fake.habits and fake.left <= 0:
                    self.next_episode(fake)
                fake.loads = [None if fake.blind else fake.true_loads[0], *fake.true_loads[1:]]
                running = fake.job.state is State.RUNNING
                fake.truth.add([load * running for load in fake.true_loads])
                if not running:
                    fake.truth.settled = self.now
            self.advance(SLICE)

    def cycles(self, count):
        for _ in range(ceil(count)):
            self.pass_time(INTERVAL)
            self.evaluator.run_once()

    def switch(self, paused):
        self.paused = paused
        write_switch(self.state_dir, PauseSwitch(paused, self.now, "root"))

    def suffer(self, fault, cycles):
        rng = self.rng
        for fake in self.live:
            if self.scripted and fake.truth.warnings and rng.random() < 0.5:  # it works unseen, and idles again
                fake.true_loads, fake.left, fake.habits = [1] * len(fake.loads), rng.randint(1, 2 * cycles), (0,)
        if fault in ("away", "reboot"):
            self.pass_time(cycles * INTERVAL)
            if fault == "reboot":
                self.clock.boot_id += "'"
            self.restart()
        elif fault == "slow":
            for _ in range(min(cycles, 8)):
                self.hooks[rng.choice(["read", "lookup", "mail"])] = lambda: self.pass_time(rng.choice([20, 100, 240]))
                self.cycles(1)
            self.hooks.clear()
        elif fault == "clock":
            self.clock.wall_time += rng.choice([-86400, 86400])
        elif fault == "pause":
            self.switch(True)
            self.cycles(cycles)
            self.switch(False)
        elif fault == "lag":
            self.lag = rng.choice([40, 100, 160, 400])
            self.cycles(cycles)
            self.lag = self.usual_lag
        else:
            self.down.add(fault)
            self.cycles(cycles)
            self.down.clear()

    def play_story(self):
        rng = self.rng
        for _ in range(rng.randint(1, 8)):
            self.start_job()
        for _ in range(rng.randint(3, 10)):
            cycles = rng.choice([1, 2, 4, 8, 12, 30])
            if rng.random() < 2 * self.fault_rate:
                self.suffer(rng.choice(CLUSTER_FAULTS), cycles)
            else:
                self.waiting = frozenset(["gpu", "debug"] if rng.random() < 0.8 else [])
                self.cycles(cycles)
            if rng.random() < 0.3:
                self.start_job()
        self.scripted, self.waiting = False, frozenset(["gpu", "debug"])
        for fake in self.live:
            self.mend(fake)

    def play_outage(self):
        """Every job stops. Some crash, and others start and never work."""
        rng = self.rng
        victims = [self.start_job(0.9, f"user{1 + number % 4}") for number in range(6)]
        self.cycles(8)
        for fake in self.live:
            fake.true_loads = [0] * len(fake.true_loads)
        self.outage_since = self.now
        self.cycles(8)
        for _ in range(rng.randint(1, 5)):
            self.cycles(rng.choice([3, 15]))
            self.suffer(rng.choice(["away", "reboot", "read", "queue", "lag"]), rng.choice([1, 20]))
            if len(victims) > 1:
                victims.pop().change(state=State.FAILED)
            self.start_job(0)
        self.outage_since = None
        self.outcomes["outages"] += 1

    def play_ending(self):
        """Some jobs sit idle, while new ones work and perhaps pause together again and again."""
        rng = self.rng
        self.start_job(0, "user1")
        idle = [fake for fake in self.live if fake is self.jobs[-1] or rng.random() < 0.7]
        for fake in self.live:
            fake.true_loads = [rng.choice([0, 0.05]) if fake in idle and not fake.sliced else 0.9 * (fake not in idle)]
            fake.true_loads *= len(fake.loads)
        self.cycles(8)
        owners = len({fake.job.user for fake in self.live}) + 1
        workers = [self.start_job(0.9, f"new{number}") for number in range(owners)]
        pausing, stop = rng.random() < 0.3, self.now + self.bound(idle) + INTERVAL
        stop += (stop - self.now) * pausing
        while self.now < stop and any(fake.job.live and self.can_be_cancelled(fake) for fake in idle):
            self.cycles(1)
            for fake in workers:
                fake.true_loads = [0 if pausing and self.minute % 30 < 7 else 0.9] * len(fake.loads)
        for fake in workers:
            fake.true_loads = [0.9] * len(fake.loads)
        self.cycles(6)
        assert not any(fake in workers for _, fake in self.cancels), "cancelled a job that only paused"
        for fake in idle:
            if fake.job.live:
                assert not self.can_be_cancelled(fake), f"job {fake.job.jobid} escaped: {self.verdict(fake)}"
                self.check_reason(fake)

    def bound(self, idle):
        """docs/policy.md states this, from the time at which the cluster works and the job is plainly idle."""
        rules = self.rules.values()
        warnings = max(len(each) for fake in idle for each in ([], *fake.truth.warnings.values()))
        over, cancel_after = max(rule.over for rule in rules), max(rule.cancel_after for rule in rules)
        wait = max(rule.grace + (rule.max_extension or 0) + CLOSED_FOR * bool(rule.cancel_hours) for rule in rules)
        wait += 3600 * ceil(len(self.jobs) / self.limit) * (self.limit < 100)
        wait += cancel_after * any(fake.job.array for fake in idle)
        return wait + over + max(over * 2 ** (warnings + 1), 2 * over) + cancel_after + 10 * INTERVAL

    def covering_rules(self, job):
        exempt = job.user == "user0" or job.qos == "urgent"
        return [
            rule
            for rule in self.rules.values()
            if not (rule.mode or (rule.exempt and exempt) or (rule.match.partitions and job.partition != "gpu"))
        ]

    def can_be_cancelled(self, fake):
        job, plain = fake.job, fake.habits is None and not any(totals[-1] for totals in fake.truth.busy)
        if (
            job.protected
            or job.unasked_gpus == job.gpu_count
            or (fake.sliced and fake.has_process and not self.trusted)
        ):
            return False
        return any(not rule.only_if or (plain and not fake.true_loads[0]) for rule in self.covering_rules(job))

    def check_reason(self, fake):
        job, rules = fake.job, self.covering_rules(fake.job)
        if any(rule.only_if for rule in rules):
            return  # it is unknown or clear by what was seen of its past, or is still on its way to its deadline
        shown = {each.reason for each in self.ledger.health().coverage.excluded if job.jobid in each.examples}
        true = {
            "protected": job.protected,
            "exclusive": job.unasked_gpus == job.gpu_count,
            "untrusted_mig": fake.sliced,
            "suspended": fake.truth.settled > fake.truth.began,
            "exempt": not rules,
            "not_covered": not rules,
        }
        many = any(each.jobs > len(each.examples) for each in self.ledger.health().coverage.excluded)
        assert all(map(true.get, shown)) and (shown or many), f"job {job.jobid} is spared, and status says {shown}"

    def read(self, nodes, signals):
        readings = super().read(nodes, signals)
        taken, _ = self.newest_stored()
        for fake in self.live:
            if len(readings.get(fake.job.raw_id, ())) == len(fake.job.nodes):
                fake.truth.seen_to = max(fake.truth.seen_to, taken)
        return readings

    def lookup(self, jobid):
        self.pass_time(self.lookup_time if self.scripted else 0)
        return super().lookup(jobid)

    def mail_owner(self, notices):
        address = super().mail_owner(notices)
        for notice in notices:
            fake, verdict = self.jobs[int(notice.job.raw_id) - 1], notice.action.verdict
            if notice.action.kind == "warn" and notice.job.key == fake.job.key:
                fake.truth.warnings.setdefault(verdict.rule, []).append((self.now, verdict))
                if self.scripted and fake.reacts < 0.3:
                    fake.true_loads, fake.left = [1] * len(fake.loads), self.rng.choice([2, 6, 30])
        return address

    def cancel(self, job, reason, *within):
        fake, rule = self.jobs[int(job.raw_id) - 1], self.rules[reason.split(": ")[1]]
        verdict = self.ledger.actions_where("outcome = 'intended' AND run_id = ?", [self.run_id(job)])[-1].verdict
        local = datetime.fromtimestamp(self.clock.wall())
        assert fake.job.key == job.key, "cancelled another run"
        assert fake.truth.seen_to >= self.newest_stored()[0], "it was not read again"
        assert rule in self.covering_rules(job), "the rule does not cancel this job"
        assert not self.paused, "cancelled during a pause"
        assert not self.outage_since or self.now - self.outage_since < 8 * INTERVAL, "cancelled during an outage"
        assert not rule.cancel_only_if_waiting or self.waiting, "cancelled while no job waited"
        assert not rule.cancel_hours or rule.cancel_hours.include(local), "out of hours"
        if verdict.rule == rule.name:  # else it is the verdict of an attempt that is still open
            check_cancellation(fake.truth, fake.job, rule, verdict, self.now)
        super().cancel(job, reason, *within)
        self.cancels.append((self.now, fake))
        lately = {each.job.array or each.job.jobid for at, each in self.cancels if self.now - at < 3600}
        assert len(lately) <= self.limit, "over the hourly limit"
        self.outcomes["cancelled in the story" if self.scripted else "cancelled once plainly idle"] += 1

    def run_id(self, job):
        return next(record.id for record in self.ledger.live_runs() if record.job.key == job.key)


def check_seed(seed):
    """Counts of what happened. Raises AssertionError where a promise is broken."""
    with tempfile.TemporaryDirectory() as directory:
        cluster = Cluster(Path(directory), seed)
        try:
            cluster.play_story()
            if cluster.rng.random() < 0.25:
                cluster.play_outage()
            cluster.play_ending()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
        finally:
            cluster.ledger.close()
    return cluster.outcomes + Counter(jobs=len(cluster.jobs), holds=len(cluster.mailed("hold")))


if __name__ == "__main__":
    logging.disable()
    with ProcessPoolExecutor() as pool:
        outcomes = sum(pool.map(check_seed, range(int(sys.argv[1])), chunksize=20), Counter())
    print(f"{sys.argv[1]} clusters, no wrong cancellation and no escape: {dict(outcomes)}")
