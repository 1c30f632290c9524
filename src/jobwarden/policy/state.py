"""What the policy remembers between cycles. The ledger stores these. Times are ticks of a monotonic clock."""

from collections import Counter

from msgspec import Struct, field
from msgspec.structs import replace

from jobwarden.model.job import Job, State
from jobwarden.model.rule_metrics import GPU_UTILIZATION
from jobwarden.model.units import MINUTE
from jobwarden.policy.extension import MOST_TOKENS, Extension, requested

NEVER = -1e18
RUN_TIME_SLACK = 5 * MINUTE  # how far a scheduler's count of a job's run time may lag


class ActiveWarning(Struct, frozen=True):
    """A warning that the mail server accepted."""

    gpus: tuple[str, ...]
    judged: float  # when the job was last judged
    in_breach: float = 0.0  # seconds proven in breach since the warning
    counted_to: float | None = None  # the tick up to which `in_breach` is counted; None while it is stopped
    proven: float | None = None  # when fresh readings last showed the job in breach
    high: float = 0.0  # the upper bound of its use over the window, at `proven`
    reminded: bool = False  # the mail server accepted the reminder, and the clock has not started again since


class RuleState(Struct, frozen=True, omit_defaults=True):
    """What the policy remembers of one run under one rule."""

    terms: str  # `Rule.terms`; if the rule changes, this record is dropped
    warning: ActiveWarning | None = None
    warnings: int = 0
    warn_from: float = NEVER  # no warning before this tick
    remind_from: float = NEVER  # no further try at the reminder before this tick
    cancel_from: float = NEVER  # no further request to cancel before this tick
    attempts: int = 0  # tries to warn or cancel that have not yet succeeded
    no_deadline: bool = False  # the warning said that the job would not be cancelled
    lapsed: bool = False  # the last warning ended in doubt, so its owner still gets an all-clear if the job works

    @property
    def next_mail(self) -> float:
        """The tick from which the warning may be tried, or its reminder if it stands."""
        return self.remind_from if self.warning else self.warn_from

    def mail_from(self, tick: float) -> "RuleState":
        return replace(self, remind_from=tick) if self.warning else replace(self, warn_from=tick)

    def without_warning(self, *, lapsed: bool = False) -> "RuleState":
        return replace(
            self, warning=None, lapsed=lapsed, remind_from=NEVER, attempts=0 if self.warning else self.attempts
        )


class GpuPeaks(Struct, omit_defaults=True):
    """Each GPU's highest use between two readings, for `never_used` with `gpus: any`."""

    earlier: float = 0.0  # that of any GPU, before they were followed one by one
    by_gpu: dict[str, float] = {}


class RunPolicyState(Struct, omit_defaults=True):
    """What the policy remembers of one run."""

    rule_states: dict[str, RuleState] = field(name="standings", default_factory=dict)  # by rule
    requests: list[float] = []  # the extension tokens now in the comment
    extensions: list[Extension] = field(name="grants", default_factory=list)
    last_suspend: float | None = None
    unsettled: float = NEVER  # when the job was last seen not running, or found to have been suspended
    not_running: bool = False  # when it was last seen
    gpu_peak: float = 0.0  # the highest use of any GPU between two readings, for `never_used`
    gpu_peaks: GpuPeaks | None = None  # only while a rule needs them
    unobserved: float = 0.0  # the most seconds of any GPU, for `never_used`; a restored history can have fewer
    quiet_since: dict[str, float | None] = {}  # by rule; None while busy, and absent if never yet busy
    rehearsed_cancel: bool = False
    origin: float | None = None  # the tick minus the job's run time, which a suspension moves
    signals: int = 0  # how often it got the signal that it asked for, since its last warning or reminder
    signal_owed: bool = False  # the last try at that signal failed or was interrupted
    saving_until: float = NEVER  # it is left alone until this tick, since it got its signal or may have
    pushed_until: float = 0.0  # Unix seconds; a run that ends before then was ended by our signal or cancellation
    came_back: bool = False  # it was requeued from such a run, and so is held instead, with no signal
    on_amd: bool = False  # a reading has shown it with an AMD GPU

    def note_peaks(self, peaks: dict[str, float], *, of_each_gpu: bool) -> None:
        if not of_each_gpu:
            self.gpu_peaks = None
        else:
            known = self.gpu_peaks = self.gpu_peaks or GpuPeaks(self.gpu_peak)
            known.by_gpu |= {gpu: peak for gpu, peak in peaks.items() if peak > known.by_gpu.get(gpu, 0)}
        if peaks:
            self.gpu_peak = max(self.gpu_peak, *peaks.values())

    def note(self, job: Job, now: float) -> list[Extension]:
        """Records suspensions and the comment's tokens. Returns the extensions that are new."""
        origin, self.origin = self.origin, now - job.elapsed
        stood_still = 0 if origin is None else max(self.origin - origin, 0)  # LSF gives no other sign
        if self.not_running:  # it was resumed some time since
            self.unsettled = min(self.unsettled + stood_still, now)
        self.not_running = job.state is not State.RUNNING
        if self.not_running or job.last_suspend != self.last_suspend or stood_still > RUN_TIME_SLACK:
            self.unsettled, self.last_suspend = now, job.last_suspend
        if self.not_running or not (job.comment or self.requests):
            return []
        requests = requested(job.comment)
        added = Counter(requests) - Counter(self.requests)
        extensions = [Extension(now, seconds) for seconds in added.elements()][: MOST_TOKENS - len(self.extensions)]
        self.requests = requests
        self.extensions += extensions
        return extensions


class Hold(Struct):
    rule: str
    runs: set[int]  # those that went quiet; grows while the outage spreads
    reason: str
    began: float = NEVER
    owners: set[str] = set()  # of those runs
    unaffected: set[int] = set()  # runs that have worked throughout, and so show no recovery
    minor: bool = False  # a repeat that has lasted under a window: it sends no mail and resets no deadline
    told: float | None = None  # when the admins were last told
    metric: str = GPU_UTILIZATION.name  # that of its rule
    other: "Hold | None" = None  # the same outage under the next metric; it must be over too


class RecentActions(Struct, omit_defaults=True):
    """What was done lately, to limit what is done next."""

    cancels: dict[str, float] = {}  # by array, or by job
    array_warnings: dict[str, float] = {}  # when each rule may next warn of each array
    array_cancels: dict[str, tuple[float, int]] = {}  # when a task was last cancelled, and how many were


class ClusterPolicyState(Struct, omit_defaults=True):
    pace: RecentActions
    rehearsal_pace: RecentActions
    hold: Hold | None = None
    stopped: float = NEVER  # when a pause or hold was last in force; the breach clocks start again after it
    released: float = NEVER  # when a hold last ended; jobs that were quiet before cannot start another
    lapsed: Hold | None = None  # a hold whose jobs left the queue; it resumes if they return
    recovered: float = NEVER  # when a hold last ended because its jobs went back to work
    hold_ended: float = NEVER  # when a hold last ended by itself
    noted_protections: set[str] = set()  # the protections and liftings that the audit trail has

    @classmethod
    def new(cls) -> "ClusterPolicyState":
        return cls(RecentActions(), RecentActions())
