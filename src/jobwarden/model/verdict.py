"""What a rule makes of a job."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from jobwarden.model.units import format_bound, format_percent, format_watts


class Status(StrEnum):
    BREACH = "breach"  # under the threshold even if all unobserved time was busy
    CLEAR = "clear"  # over it even if all unobserved time was idle
    UNKNOWN = "unknown"
    EXEMPT = "exempt"
    UNMATCHED = "unmatched"


class Step(StrEnum):
    WARN = "warn"
    CANCEL = "cancel"
    ALL_CLEAR = "all_clear"


class Obstacle(StrEnum):
    """The condition that keeps a job from being cancelled. Released clients refuse any other value."""

    MODE = "mode"
    PAUSED = "paused"
    NOT_WARNED = "not_warned"
    DEADLINE = "deadline"
    STALE = "stale"
    WOKE_UP = "woke_up"
    UNACCOUNTED = "unaccounted"
    NOT_RUNNING = "not_running"
    EXEMPT = "exempt"
    EXTENDED = "extended"
    PROTECTED = "protected"
    LIMIT = "limit"
    HOLD = "hold"
    NO_DEMAND = "no_demand"
    HOURS = "hours"
    RETRY = "retry"


class Measurement(Struct, frozen=True, omit_defaults=True, gc=False):
    """A GPU or a node over a rule's window. The true share lies between `low` and `high`."""

    node: str
    gpu: str | None  # UUID
    index: str | None  # the scheduler's number for the GPU
    use: float | None  # over the time that was observed
    low: float
    high: float
    power_limit: float | None = None  # in watts, where the shares are of it
    bound: str = ""  # "or less" or "or more", where `use` is only a bound on SM activity that was not confirmed

    @property
    def use_text(self) -> str:
        return format_use(self.use, [self])


def format_use(use: float | None, measurements: Sequence[Measurement]) -> str:
    """A share as a percentage, or power in watts. GPUs with unequal limits get a range."""
    if use is not None and (bound := next((each.bound for each in measurements if each.bound), "")):
        return f"{format_bound(use, upper=bound == 'or less')} {bound}"
    limits = {each.power_limit for each in measurements if each.power_limit}
    if use is None or not limits or not all(each.power_limit for each in measurements):
        return format_percent(use)
    if len(limits) == 1:
        return f"{format_watts(use * max(limits))} of {format_watts(max(limits))}"
    watts = [each.use * each.power_limit for each in measurements if each.use is not None and each.power_limit]
    return " to ".join(dict.fromkeys(map(format_watts, (min(watts), max(watts)))))


class Delay(Struct, frozen=True, gc=False):
    """What a pause, the time to save or `cancel_hours` does to a deadline. `extend` works out the next one with it."""

    seconds: float  # by which they have put it off
    hours: str | None
    utc_offset: float  # of the evaluator's zone, in seconds
    paused: bool = False  # it counts on a pause that an admin can end early


class Verdict(Struct, frozen=True, kw_only=True, gc=False):
    rule: str
    status: Status
    reason: str
    step: Step | None = None  # what is due now
    obstacle: Obstacle | None = None
    use: float | None = None
    evidence: tuple[Measurement, ...] = ()
    accused: tuple[str, ...] = ()  # UUIDs of the GPUs that the warning names
    warned: bool = False  # with the step WARN, this makes the mail a reminder
    rehearsal: bool = False  # the rule only observes: nobody is told and nothing is cancelled
    deadline: float | None = None  # the earliest cancellation, in Unix seconds
    delay: Delay | None = None
    extended_until: float | None = None
    extension_left: float | None = None  # seconds that the owner may still add; None if the rule allows none
    exclusion: str | None = None  # an Exclusion: why this rule would not cancel the job however long it sat idle

    @property
    def use_text(self) -> str:
        return format_use(self.use, [each for each in self.evidence if each.gpu in self.accused] or self.evidence)

    @property
    def deadline_caveat(self) -> str:
        """What must follow the deadline wherever it is shown."""
        return " (sooner if the pause ends early)" if self.delay and self.delay.paused else ""
