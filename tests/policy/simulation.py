"""Plays a random cluster through the real evaluator and ledger, and checks both promises against the truth.

Nothing is signalled, requeued or cancelled that worked since its last warning. Once the faults end, an idle job is
ended for good within `Cluster.bound`, or else `status` gives a true reason. `python -m tests.policy.simulation 5000` is
the long form.
"""

import logging
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from math import ceil, inf
from pathlib import Path

from msgspec.structs import replace

from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.evaluator.protections import edit_protections
from jobwarden.model.job import State
from jobwarden.model.readings import Mapping
from jobwarden.model.units import GIB, HOUR
from jobwarden.model.verdict import Step
from jobwarden.policy.protections import Protection
from tests.policy.random_rules import (
    A100,
    CLOSED_FOR,
    H100,
    NO_MEMORY_ACTIVITY,
    NO_POWER,
    NO_SM,
    SESSION,
    has_signal,
    may_end,
    random_rules,
)
from tests.policy.truth import (
    INTERVAL,
    SLICE,
    WITHOUT_GPUS,
    Truth,
    check_cancellation,
    check_ending,
    check_told_deadlines,
)
from tests.support.world import Crash, World

LOADS = [(0, 0, 0, 0.05, 1), (0, 0.05, 0.099, 0.1, 0.101, 0.3), (0, 0, 0, 0, 0, 0.5, 1), (0,), (0.9, 0.9, 0.9, 0)]
JOB_FAULTS = ("unobserved", "unproven", "silent", "lost state", "requeue", "suspend", "extend", "end")
GPU_FAULTS = ("false zero", "false zero", "frozen energy", "lower limit")
CALLS = ("read", "queue", "mail", "lookup", "cancel", "signal", "requeue_hold")
CLUSTER_FAULTS = (*CALLS, "away", "reboot", "crash", "lag", "slow", "clock", "pause")
COMES_BACK_WITHIN = 600  # of its time to save, or of its cancellation
LONGEST_PENDING = 300


def crash():
    raise Crash


class Cluster(World):
    def __init__(self, state_dir, seed):
        self.rng = rng = random.Random(seed)
        self.trusted, self.limit = rng.random() < 0.3, rng.choice([3, 100, 100, 100])
        config = {"limits": {"cancels_per_hour": self.limit}, "trusted_hardware": ["mig", "amd"] * self.trusted}
        super().__init__(state_dir, *random_rules(rng), **config)
        self.rules = {rule.name: rule for rule in self._wiring().config.rules}
        self.metrics = {rule.metric for rule in self.rules.values()}
        self.owners, self.fault_rate = rng.randint(1, 7), rng.choice([0, 0.1, 0.3])
        self.lag = self.usual_lag = rng.choice([0, 0, 20, 60])
        self.lookup_time = rng.choice([0, 0, SLICE])
        self.paused, self.outage_since, self.scripted, self.cancels = False, None, True, []
        self.protections, self.stepped_at = [], -inf  # when the wall clock last jumped
        self.waiting = frozenset(["gpu", "debug"])
        self.outcomes = Counter()

    @property
    def now(self):
        return self.clock.uptime

    @property
    def live(self):
        return [fake for fake in self.jobs if fake.job.live]

    def start_job(self, load=None, user=None, *, gpus=True):
        """With a load, a plain job that keeps it."""
        rng, number = self.rng, len(self.jobs) + 1

        def sometimes(share=0.12):
            return load is None and rng.random() < share

        count = 0 if not gpus else 4 if sometimes() else rng.choice([1, 1, 2, 3])
        user, nodes = user or f"user{rng.randrange(self.owners)}", rng.randint(1, min(count or 2, 2))
        odd = {
            "partition": "debug",
            "qos": "urgent",
            "protected": "it is part of a heterogeneous job",
            "array": f"9{user[4:]}",
            "interactive": True,
            "name": SESSION,
            "time_limit": rng.choice([None, 9 * HOUR]),
        } | ({"unasked_gpus": rng.randint(1, max(count - 1, 1))} if gpus else {"asked_cpus": 2 * nodes})
        facts = {"time_limit": 8 * HOUR, "account": f"group{number % 3}"}
        facts |= {key: value for key, value in odd.items() if sometimes()}
        fake = self.submit(*[0] * count, nodes=nodes, prefix=f"n{number}-", user=user, **facts)
        fake.true_loads, fake.left = [load or 0] * (count or WITHOUT_GPUS), 0
        fake.habits, fake.blind, fake.reacts = None if load is not None else rng.choice(LOADS), False, rng.random()
        fake.signal_wait = rng.choice([30, 300, 9000]) if sometimes(0.4) else None
        fake.on_signal = rng.choice(["saves", "saves", "wakes", "dies"])
        fake.requeues_itself = sometimes(0.25) and not fake.job.interactive
        fake.listed, fake.listed_at, fake.pushed_at, fake.pushed_until = None, inf, -inf, -inf
        if gpus:
            fake.model, fake.cpu_load = A100 if sometimes() else H100, rng.choice([0, 1])
            fake.gpu_memory = 70 * GIB if sometimes() else 10 * GIB
        if gpus and sometimes():
            fake.sliced, fake.has_process = True, rng.random() < 0.5
            fake.false_zero = fake.has_process and not self.trusted and rng.random() < 0.5
        if gpus:
            fake.spins = "gpu_utilization" not in self.metrics and not fake.sliced and rng.random() < 0.7
            fake.lacks = rng.choice([NO_POWER, NO_SM, NO_MEMORY_ACTIVITY]) if sometimes(0.2) else set()
            fake.shared, fake.amd = sometimes(0.05), {count - 1} if not fake.sliced and sometimes(0.08) else set()
        self.begin_run(fake)
        return fake

    def start_any_job(self):
        self.start_job(gpus=self.rng.random() > (0.5 if "cpu" in self.rules else 0.05))

    def begin_run(self, fake):
        fake.truth, fake.starts_at = Truth(self.now, len(fake.true_loads)), inf
        fake.change(
            state=State.RUNNING, comment=f"jobwarden:signal=USR2@{fake.signal_wait}" if fake.signal_wait else ""
        )

    def requeue(self, fake, pending=0):
        if pending:
            fake.change(state=State.REQUEUED)
            fake.held, fake.starts_at = True, self.now + pending
        else:
            fake.requeue(self.clock.wall())
            self.begin_run(fake)

    def set_load(self, fake, load):
        fake.true_loads = [load] * len(fake.true_loads)

    def mend(self, fake):
        fake.blind, fake.mapping, fake.silent_nodes = False, Mapping.PROVEN, set()
        fake.sm_false_zero, fake.frozen, fake.power_limit = False, set(), 700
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
            case "requeue" if not fake.job.interactive:
                self.requeue(fake)
            case "suspend":
                fake.change(state=State.SUSPENDED, last_suspend=self.now)
            case "extend":
                fake.change(comment=f"{fake.job.comment} jobwarden:idle-ok=7m")
                fake.truth.extended.append((self.now, 420))
            case "end":
                fake.change(state=State.COMPLETED)
        match rng.choice(GPU_FAULTS) if rng.random() < 2 * self.fault_rate else None:
            case "false zero":
                fake.sm_false_zero = True
            case "frozen energy":
                fake.frozen = NO_POWER
            case "lower limit" if fake.loads and "gpu_power" in self.metrics:
                fake.power_limit = 250

    def pass_time(self, seconds):
        for _ in range(int(seconds) // SLICE):
            for fake in self.jobs:
                if fake.starts_at <= self.now:
                    self.requeue(fake)
            for fake in self.live:
                fake.left -= 1
                if self.scripted and fake.habits and fake.left <= 0:
                    self.next_episode(fake)
                running = fake.job.state is State.RUNNING
                loads = [min(load, (fake.power_limit - 70) / 630) * running for load in fake.true_loads]
                if fake.loads:
                    fake.loads = [None if fake.blind else loads[0], *loads[1:]]
                else:
                    loads[2] *= not fake.blind  # the stand-in's counter stands still while it is not shown
                    fake.cpu_load = loads[0] / 2 if fake.job.asked_cpus else loads[0]
                    fake.io_wait, fake.outside_load = loads[1], None if fake.blind else loads[2]
                fake.truth.add(loads)
                if not running:
                    fake.truth.settled = self.now
            self.advance(SLICE)

    def cycles(self, count):
        for _ in range(ceil(count)):
            self.pass_time(INTERVAL)
            try:
                self.evaluator.run_once()
            except Crash:
                self.restart()

    def protect(self, job):
        rng, wall = self.rng, self.clock.wall()
        kind, name = rng.choice([("job", job.jobid), ("user", job.user), ("account", job.account)])
        until = wall + rng.choice([100, 900, 9000])
        with edit_protections(self.state_dir, wall) as self.protections:
            self.protections.append(Protection(kind=kind, name=name, at=wall, until=until, by="root", reason="asked"))
        self.outcomes["protections"] += 1

    def lift_protections(self):
        with edit_protections(self.state_dir, wall := self.clock.wall()) as self.protections:
            self.protections[:] = [replace(each, lifted_at=each.lifted_at or wall) for each in self.protections]

    def is_protected(self, job):
        names = job.jobid, job.user, job.account
        return any(p.name in names and not p.lifted_at and self.clock.wall() < p.until for p in self.protections)

    def switch(self, paused):
        self.paused = paused
        write_switch(self.state_dir, PauseSwitch(paused, self.now, "root"))

    def suffer(self, fault, cycles):
        rng = self.rng
        for fake in self.live:
            if self.scripted and fake.truth.warnings and rng.random() < 0.5:  # it works unseen, and idles again
                self.set_load(fake, 1)
                fake.left, fake.habits = rng.randint(1, 2 * cycles), (0,)
        if fault in ("away", "reboot"):
            self.pass_time(cycles * INTERVAL)
            if fault == "reboot":
                self.clock.boot_id += "'"
            self.restart()
        elif fault == "crash":
            self.hooks[rng.choice(["signal", "requeue_hold", "cancel", "notify", "lookup", "mailed"])] = crash
        elif fault == "slow":
            for _ in range(min(cycles, 8)):
                self.hooks[rng.choice(["read", "lookup", "mail"])] = lambda: self.pass_time(rng.choice([20, 100, 240]))
                self.cycles(1)
            self.hooks.clear()
        elif fault == "clock":
            self.clock.wall_time += rng.choice([-86400, 86400])
            self.stepped_at = self.now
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
            self.start_any_job()
        for _ in range(rng.randint(3, 10)):
            cycles = rng.choice([1, 2, 4, 8, 12, 30])
            if rng.random() < 2 * self.fault_rate:
                self.suffer(rng.choice(CLUSTER_FAULTS), cycles)
            else:
                self.waiting = frozenset(["gpu", "debug"] if rng.random() < 0.8 else [])
                self.cycles(cycles)
            if rng.random() < 0.3:
                self.start_any_job()
            if rng.random() < 0.1 and self.live:
                self.protect(rng.choice(self.live).job)
            elif rng.random() < 0.1:
                self.lift_protections()
        self.hooks.clear()
        self.lift_protections()
        self.scripted, self.waiting = False, frozenset(["gpu", "debug"])
        for fake in self.live:
            self.mend(fake)

    def play_hidden_work(self):
        """A warned job works only in a gap, while its SMs read 0 and its low power limit is lifted."""
        fake = self.start_job(0, "user1")
        fake.power_limit = 250
        for _ in range(25):
            self.cycles(not fake.truth.warnings)
        self.set_load(fake, 0.3)
        fake.sm_false_zero, fake.power_limit = True, 700
        self.pass_time(6 * INTERVAL)
        self.set_load(fake, 0)
        fake.sm_false_zero, fake.power_limit = False, 250
        self.cycles(8)
        self.mend(fake)

    def play_outage(self):
        """Every job stops. Some crash, and others start and never work."""
        rng = self.rng
        victims = [self.start_job(0.9, f"user{1 + number % 4}") for number in range(6)]
        self.cycles(8)
        for fake in self.live:
            self.set_load(fake, 0)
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
        kinds = [True, False] if "cpu" in self.rules else [True]
        idle = [fake for fake in self.jobs if not is_over(fake) and rng.random() < 0.7]
        idle += [self.start_job(0, "user1", gpus=gpus) for gpus in kinds]
        for fake in self.jobs:
            self.set_load(fake, rng.choice([0, 0.05]) if fake in idle and not fake.sliced else 0.9 * (fake not in idle))
        self.cycles(8)
        owners = len({fake.job.user for fake in self.live}) + 1
        workers = [self.start_job(0.9, f"new{number}", gpus=gpus) for number in range(owners) for gpus in kinds]
        pausing, stop = rng.random() < 0.3, self.now + self.bound(idle) + INTERVAL
        stop += (stop - self.now) * pausing
        while self.now < stop and any(not is_over(fake) and self.can_be_cancelled(fake) for fake in idle):
            self.cycles(1)
            for fake in workers:
                self.set_load(fake, 0 if pausing and self.minute % 30 < 7 else 0.9)
        for fake in workers:
            self.set_load(fake, 0.9)
        self.cycles(6)
        assert not any(fake in workers for _, fake in self.cancels), "cancelled a job that only paused"
        for fake in idle:
            assert is_over(fake) or not self.can_be_cancelled(fake), f"job {fake.job.jobid} escaped"
            if fake.job.live and fake.job.gpu_count:
                self.check_reason(fake)

    def bound(self, idle):
        """docs/policy.md states this, from the time at which the cluster works and the job is plainly idle."""
        rules = self.rules.values()
        warnings = max(len(each) for fake in idle for each in ([], *fake.truth.warnings.values()))
        over, cancel_after = max(rule.over for rule in rules), max(rule.cancel_after for rule in rules)
        wait = max(rule.grace + (rule.max_extension or 0) + CLOSED_FOR * bool(rule.cancel_hours) for rule in rules)
        wait += 3600 * ceil(len(self.jobs) / self.limit) * (self.limit < 100)
        wait += cancel_after * any(fake.job.array for fake in idle)
        wait += max(rule.max_signal_wait for rule in rules) * any(fake.signal_wait for fake in idle)
        one_run = wait + over + max(over * 2 ** (warnings + 1), 2 * over) + cancel_after + 10 * INTERVAL
        return 2 * one_run + LONGEST_PENDING if any(fake.requeues_itself for fake in idle) else one_run

    def covering_rules(self, fake):
        return [self.rules[rule["name"]] for rule in self.settings["rules"] if may_end(rule, fake)]

    def enforceable_rules(self, fake):
        if fake.amd and not self.trusted:
            return []
        return [rule for rule in self.covering_rules(fake) if has_signal(rule.metric, fake)]

    def can_be_cancelled(self, fake):
        job, plain = fake.job, fake.habits is None and not any(totals[-1] for totals in fake.truth.busy)
        if (
            job.protected
            or 0 < job.gpu_count == job.unasked_gpus
            or (fake.sliced and fake.has_process and not self.trusted)
        ):
            return False
        return any(not rule.only_if or (plain and not fake.true_loads[0]) for rule in self.enforceable_rules(fake))

    def check_reason(self, fake):
        job, rules = fake.job, self.covering_rules(fake)
        if any(rule.only_if for rule in rules):
            return  # it is unknown or clear by what was seen of its past, or is still on its way to its deadline
        shown = {each.reason for each in self.ledger.health().coverage.excluded if job.jobid in each.examples}
        true = {
            "protected": job.protected,
            "exclusive": job.unasked_gpus == job.gpu_count,
            "untrusted_mig": fake.sliced,
            "untrusted_amd": fake.amd and not self.trusted,
            "no_signal": not all(has_signal(metric, fake) for metric in self.metrics),
            "suspended": fake.truth.settled > fake.truth.began,
            "exempt": not rules,
            "not_covered": not rules,
        }
        many = any(each.jobs > len(each.examples) for each in self.ledger.health().coverage.excluded)
        assert all(map(true.get, shown)) and (shown or many), f"job {job.jobid} is spared, and status says {shown}"

    def queue(self):
        queue = super().queue()
        for fake in self.live:
            if fake.listed != fake.job.key:
                fake.truth.came_back, fake.pushed_until = fake.listed_at <= fake.pushed_until, -inf
                if -inf < fake.pushed_at <= self.stepped_at <= fake.listed_at:  # that time is on the wall clock
                    fake.truth.came_back = None
            fake.listed, fake.listed_at = fake.job.key, self.now
        return queue

    def read(self, nodes, signals):
        is_first = self.calls[-1] == "queue"
        readings = super().read(nodes, signals)
        taken, _ = self.newest_stored()
        for fake in self.live:
            if len(readings.get(fake.job.raw_id, ())) == len(fake.job.nodes):
                fake.truth.seen_to = max(fake.truth.seen_to, taken)
            if is_first and self.is_protected(fake.job):
                fake.truth.protected_at = self.now
        return readings

    def lookup(self, jobid):
        self.pass_time(self.lookup_time if self.scripted else 0)
        self.perhaps_protect(self.jobs[int(jobid) - 1].job)
        return super().lookup(jobid)

    def notify(self, job, text):
        self.perhaps_protect(job)
        super().notify(job, text)

    def perhaps_protect(self, job):
        """In the middle of a cycle, which can be the last moment."""
        if self.scripted and self.rng.random() < 0.03:
            self.protect(job)

    def mail_owner(self, notices):
        try:
            return super().mail_owner(notices)
        finally:
            if self.calls[-1] == "mailed":  # also if the evaluator crashes then
                self.receive(notice for notice in notices if notice.action.kind == "warn")

    def receive(self, warnings):
        for notice in warnings:
            fake, verdict = self.jobs[int(notice.job.raw_id) - 1], notice.action.verdict
            if notice.job.key != fake.job.key:
                continue
            if verdict.warned:
                fake.truth.reminders[verdict.rule] = self.now, verdict
                self.outcomes["reminders"] += 1
            else:
                fake.truth.warnings.setdefault(verdict.rule, []).append((self.now, verdict))
            if self.scripted and fake.reacts < 0.3:
                self.wake(fake)

    def wake(self, fake):
        self.set_load(fake, 1)
        fake.left = self.rng.choice([2, 6, 30])

    def signal(self, job, name, *, script_only, within):
        fake, rule = self.check_step("signal", job)
        assert (name, script_only) == ("USR2", False), "sent another signal than it asked for"
        wait = min(fake.signal_wait, rule.max_signal_wait)
        fake.pushed_at, fake.pushed_until = self.now, self.now + wait + COMES_BACK_WITHIN
        super().signal(job, name, script_only=script_only, within=within)
        self.count("signalled", fake)
        fake.truth.signalled_at, fake.truth.saves_until = self.now, self.now + wait
        if fake.requeues_itself:
            self.requeue(fake, self.rng.choice([0, SLICE, LONGEST_PENDING]))
        elif fake.on_signal == "dies":
            fake.change(state=State.FAILED)
        elif fake.on_signal == "wakes" and self.scripted:
            self.wake(fake)

    def requeue_hold(self, job, within):
        fake, _ = self.check_step("requeue_hold", job)
        fake.pushed_until = -inf
        super().requeue_hold(job, within)
        self.count("held after it came back" if fake.truth.came_back else "held", fake)
        if self.scripted and self.rng.random() < 0.5:  # its owner releases it
            self.requeue(fake, LONGEST_PENDING)

    def cancel(self, job, reason, within):
        fake, rule = self.check_step("cancel", job)
        assert reason.split(": ")[1] == rule.name
        fake.pushed_at, fake.pushed_until = self.now, self.now + COMES_BACK_WITHIN
        super().cancel(job, reason, within)
        self.count("cancelled in the story" if self.scripted else "cancelled once plainly idle", fake)
        if fake.requeues_itself:
            self.requeue(fake, self.rng.choice([0, SLICE, LONGEST_PENDING]))

    def check_step(self, kind, job):
        """Returns the job's stand-in, and the rule that acts."""
        fake, local = self.jobs[int(job.raw_id) - 1], datetime.fromtimestamp(self.clock.wall())
        record = next(record for record in self.ledger.live_runs() if record.job.key == job.key)
        verdict = next(each for each in record.verdicts if each.step is Step.CANCEL and not each.rehearsal)
        rule, truth = self.rules[verdict.rule], fake.truth
        assert self.ledger.actions_where("outcome = 'intended' AND run_id = ? AND kind = ?", [record.id, kind])
        assert fake.job.key == job.key, "cancelled another run"
        assert truth.seen_to >= self.newest_stored()[0], "it was not read again"
        assert rule in self.covering_rules(fake), "the rule does not cancel this job"
        assert self.trusted or not fake.amd, "ended a job on an AMD GPU that is not trusted"
        assert has_signal(rule.metric, fake), "ended a job that lacks the rule's signal"
        self.outcomes[f"steps under {rule.metric}"] += 1
        assert not self.is_protected(job), "cancelled a job that an admin protects"
        assert not self.paused, "cancelled during a pause"
        assert not self.outage_since or self.now - self.outage_since < 8 * INTERVAL, "cancelled during an outage"
        assert not rule.cancel_only_if_waiting or self.waiting, "cancelled while no job waited"
        assert not rule.cancel_hours or rule.cancel_hours.include(local), "out of hours"
        check_cancellation(truth, fake.job, rule, verdict, self.now)
        if self.stepped_at < truth.began:
            check_told_deadlines(truth, rule, self.clock.wall())
        if truth.came_back is not None:
            check_ending(kind, truth, fake.job, rule, self.now, asks_for_signal=fake.signal_wait)
        return fake, rule

    def count(self, outcome, fake):
        self.cancels.append((self.now, fake))
        lately = {each.job.array or each.job.jobid for at, each in self.cancels if self.now - at < 3600}
        assert len(lately) <= self.limit, "over the hourly limit"
        self.outcomes[outcome] += 1


def is_over(fake):
    return not fake.job.live and fake.starts_at == inf


def check_seed(seed):
    """Counts of what happened. Raises AssertionError where a promise is broken."""
    with tempfile.TemporaryDirectory() as directory:
        cluster = Cluster(Path(directory), seed)
        try:
            cluster.play_story()
            if cluster.metrics & {"gpu_power", "gpu_sm_activity"} and cluster.rng.random() < 0.5:
                cluster.play_hidden_work()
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
