"""What the policy remembers between cycles. The ledger stores these. Times are ticks of a monotonic clock."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from jobwarden.model.job import Job, State
from jobwarden.model.units import MINUTE
from jobwarden.policy.extension import MOST_TOKENS, Grant, requested

NEVER = -1e18
RUN_TIME_SLACK = 5 * MINUTE  # how far a scheduler's count of a job's run time may trail


class Warned(Struct, frozen=True):
    """A warning that the mail server accepted."""

    gpus: tuple[str, ...]
    judged: float  # when the job was last judged
    in_breach: float = 0.0  # seconds proven since the warning
    counted_to: float | None = None  # None while that clock is stopped
    proven: float | None = None  # when fresh readings last showed the job in breach
    high: float = 0.0  # the most that it had used of the window then


class Standing(Struct, frozen=True, omit_defaults=True):
    """A run under one rule."""

    terms: str  # `Rule.terms`; under other terms, all of this is void
    warning: Warned | None = None
    warnings: int = 0
    warn_from: float = NEVER
    cancel_from: float = NEVER
    attempts: int = 0  # at the step that is due, so far without success
    no_deadline: bool = False  # the warning said that the job would not be cancelled
    lapsed: bool = False  # the last warning ended in doubt, so its owner still gets an all-clear if the job works

    def without_warning(self, *, lapsed: bool = False) -> "Standing":
        return replace(self, warning=None, lapsed=lapsed, attempts=0 if self.warning else self.attempts)


class Case(Struct, omit_defaults=True):
    """A run."""

    standings: dict[str, Standing] = {}  # by rule
    requests: list[float] = []  # the extension tokens now in the comment
    grants: list[Grant] = []
    last_suspend: float | None = None
    unsettled: float = NEVER  # when the job was last seen not plainly running
    gpu_peak: float = 0.0
    quiet_since: dict[str, float | None] = {}  # by rule; None while busy, and absent until it first is
    rehearsed_cancel: bool = False
    origin: float | None = None  # the tick minus the job's run time, which a suspension moves

    def note(self, job: Job, now: float) -> list[Grant]:
        """Takes in what the scheduler shows, and returns the extensions that are new."""
        origin, self.origin = self.origin, now - job.elapsed
        stood_still = origin is not None and self.origin - origin > RUN_TIME_SLACK  # LSF gives no other sign
        if job.state is not State.RUNNING or job.last_suspend != self.last_suspend or stood_still:
            self.unsettled, self.last_suspend = now, job.last_suspend
        if job.state is not State.RUNNING or not (job.comment or self.requests):
            return []
        requests = requested(job.comment)
        added = Counter(requests) - Counter(self.requests)
        grants = [Grant(now, seconds) for seconds in added.elements()][: MOST_TOKENS - len(self.grants)]
        self.requests = requests
        self.grants += grants
        return grants


class Hold(Struct):
    rule: str
    runs: set[int]  # those that went quiet; grows while the outage spreads
    reason: str
    began: float = NEVER
    owners: set[str] = set()  # of those runs
    unaffected: set[int] = set()  # runs that have worked throughout, and so show no recovery
    minor: bool = False  # it follows another hold and has lasted under a window: no mail, and no clock starts again
    told: float | None = None  # when the admins were last told


class Pace(Struct, omit_defaults=True):
    """What was done lately, to limit what is done next."""

    cancels: dict[str, float] = {}  # by array, or by job
    array_warnings: dict[str, float] = {}  # when each rule may next warn of each array
    array_cancels: dict[str, tuple[float, int]] = {}  # when a task was last cancelled, and how many were


class ClusterCase(Struct, omit_defaults=True):
    pace: Pace
    rehearsal_pace: Pace
    hold: Hold | None = None
    stopped: float = NEVER  # when a pause or hold was last in force; the breach clocks start again after it
    released: float = NEVER  # when a hold last ended; jobs that were quiet before cannot start another
    lapsed: Hold | None = None  # ended since its jobs left the queue, and is back if they are
    recovered: float = NEVER  # when a hold last ended because its jobs went back to work
    hold_ended: float = NEVER  # when a hold last ended by itself

    @classmethod
    def new(cls) -> "ClusterCase":
        return cls(Pace(), Pace())
