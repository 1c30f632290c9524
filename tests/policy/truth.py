"""What a simulated job really did, and whether it was right to signal or end it. Nothing here uses the policy."""

from statistics import fmean

SLICE = 20  # seconds for which a load holds
INTERVAL = 60
BELOW = 0.1
OLDEST_READING = 120
WITHOUT_GPUS = 3  # the loads of a job with no GPU: its CPUs, waits for I/O, and work outside its cgroup


class Truth:
    """One run. Times are the simulation's own seconds."""

    def __init__(self, now, loads):
        self.began = self.settled = self.seen_to = self.protected_at = now
        self.busy = [[0.0] for _ in range(loads)]  # running totals, a slice apart
        self.warnings = {}  # by rule: when each warning was accepted, and its verdict
        self.reminders = {}  # by rule: the same, of the newest reminder
        self.signalled_at = self.saves_until = 0
        self.came_back = False  # from a run that a signal or a cancellation may have ended
        self.extended = []  # when each extension was asked for, and its seconds

    def add(self, loads):
        for totals, load in zip(self.busy, loads, strict=True):
            totals.append(totals[-1] + load * SLICE)

    def seconds_busy(self, gpu, start, end):
        return self._total(gpu, end) - self._total(gpu, start)

    def _total(self, gpu, time):
        totals = self.busy[gpu]
        whole, part = divmod(max(time - self.began, 0) / SLICE, 1)
        return totals[int(whole)] + (part and part * (totals[int(whole) + 1] - totals[int(whole)]))

    def work(self, rule, gpus, unasked, start, end):
        """The busy seconds that count for the job under this rule, given the GPUs that it is accused of."""
        seconds = sorted(self.seconds_busy(gpu, start, end) for gpu in gpus)
        return fmean(seconds[unasked:]) if rule.gpus == "mean" else max(seconds)


def check_cancellation(truth, job, rule, verdict, now):
    """A signal and a requeue must meet the same conditions."""
    assert job.unasked_gpus < job.gpu_count or not job.gpu_count, "cancelled for GPUs that it did not ask for"
    assert not job.protected, "cancelled a protected job"
    assert rule.name in truth.warnings, "cancelled without a warning for this run"
    warned_at, warning = truth.warnings[rule.name][-1]
    assert warning.deadline, "the warning named no deadline"
    assert warned_at >= truth.protected_at, "it was not warned anew after its protection"
    assert set(verdict.accused) <= set(warning.accused), "cancelled for other GPUs than the warning named"
    gpus, seen_to = [int(uuid.rpartition("-")[2]) for uuid in verdict.accused], truth.seen_to
    if rule.gpus == "any":
        assert len(gpus) > job.unasked_gpus, "cancelled for GPUs that it did not ask for"
    else:
        assert len(gpus) == job.gpu_count
    gpus = gpus or range(WITHOUT_GPUS)
    if rule.remind_before:
        reminded_at, _ = truth.reminders.get(rule.name, (0, None))
        assert warned_at < reminded_at <= seen_to - rule.remind_before, "it had no reminder, or too late"

    def work(start, end):
        return truth.work(rule, gpus, job.unasked_gpus, start, end)

    assert now - seen_to <= OLDEST_READING, "cancelled on an old reading"
    assert seen_to - warned_at >= rule.cancel_after, "cancelled on a reading from before the deadline"
    assert seen_to - truth.began >= rule.grace + rule.over, "the window reaches into the grace"
    assert now - truth.settled >= rule.over + rule.cancel_after - INTERVAL, "cancelled too soon after a suspension"
    for span in (rule.over, max(rule.over / 4, INTERVAL)):
        assert work(seen_to - span, seen_to) < BELOW * max(span, min(rule.over, 3 * INTERVAL)), "it was at work"
    # Windows are judged a cycle apart, and up to three when a reading is missed.
    for end in range(int(warned_at), int(seen_to) + 1, SLICE):
        assert work(end - rule.over + 3 * INTERVAL, end) < BELOW * rule.over, "it worked since its last warning"
    if rule.only_if:
        # A burst may straddle two readings, or fall into the gap that one window tolerates.
        for gpu in gpus:
            most = max(truth.seconds_busy(gpu, end - 300, end) for end in range(int(truth.began), int(seen_to), SLICE))
            assert most < BELOW * (600 + rule.over), "it had used a GPU"
    until, left = 0, rule.max_extension or 0
    for asked_at, seconds in truth.extended:
        until, left = max(until, asked_at) + min(seconds, left), left - min(seconds, left)
        assert now >= until or not rule.max_extension or until == asked_at, "cancelled during an extension"


def check_told_deadlines(truth, rule, wall):
    told = [truth.warnings[rule.name][-1], *filter(None, [truth.reminders.get(rule.name)])]
    assert all(wall >= verdict.deadline for _, verdict in told), "cancelled before the time that its owner was told"


def check_ending(kind, truth, job, rule, now, *, asks_for_signal):
    """Whether `signal`, `requeue_hold` or `cancel` is the right step for a job that is due."""
    warned_at, _ = truth.warnings[rule.name][-1]
    wants_signal = asks_for_signal and rule.max_signal_wait and not truth.came_back
    assert now >= truth.saves_until, "it did not get its time to save"
    if kind == "signal":
        assert wants_signal, "signalled a job that did not ask, or that came back"
        return
    assert not wants_signal or truth.signalled_at > warned_at, "ended a job without the signal that it asked for"
    kept = rule.action == "requeue_hold" or truth.came_back
    assert kept if kind == "requeue_hold" else not kept or job.interactive, f"{kind} is the wrong way to end it"
