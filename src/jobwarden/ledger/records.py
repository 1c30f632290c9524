"""What the ledger holds. Fields may be added, with defaults; anything else needs a migration."""

from typing import Protocol

from msgspec import Struct, field

from jobwarden.model.action import Action
from jobwarden.model.coverage import Coverage
from jobwarden.model.job import Job, State
from jobwarden.model.progress import Progress
from jobwarden.model.readings import Reading
from jobwarden.model.rule import Mode
from jobwarden.model.usage import Usage
from jobwarden.model.verdict import Verdict
from jobwarden.policy.protections import Protection
from jobwarden.policy.state import RunPolicyState


class RunRecord(Struct, gc=False):
    id: int
    run: int  # 0, and one more for each requeue
    job: Job
    usage: Usage
    policy_state: RunPolicyState
    verdicts: list[Verdict] = []  # for a finished run, the last ones while it ran
    judged: float = 0.0  # when, in Unix seconds
    progress: Progress = field(default_factory=Progress)
    breaches: list[Action] = []  # from the audit trail: its cancellation, and the warnings that stand

    @property
    def warnings(self) -> list[Verdict]:
        """The verdicts under which the owner has a warning that stands."""
        return [verdict for verdict in self.verdicts if verdict.warned and not verdict.rehearsal]


class Judged(Protocol):
    """The parts of a run that are saved in every cycle."""

    id: int
    policy_state: RunPolicyState
    verdicts: list[Verdict]
    judged: float
    progress: Progress


class RunObservation(Struct, frozen=True, array_like=True, gc=False):
    """The parts of a live run that change from cycle to cycle."""

    run_id: int
    state: State
    elapsed: float
    last_suspend: float | None
    requests: list[float]  # the extension tokens in its comment
    readings: list[Reading]


class CycleRecord(Struct, frozen=True):
    """All that the policy saw in one cycle."""

    tick: float
    wall: float
    sightings: list[RunObservation]
    paused: bool = False
    resumed: bool = False
    waiting: frozenset[str] = frozenset()
    stopped: float | None = None  # the tick of a reboot or a pause that came after the cycle before
    protections: tuple[Protection, ...] = ()  # those in force


class EvaluatorStatus(Struct, frozen=True):
    """The evaluator as of its last cycle; the mark named "status"."""

    cluster: str
    scheduler: str
    mode: Mode
    interval: float
    at: float
    rules: dict[str, str] = {}  # what each forbids, in plain words
    pause: str | None = None  # who paused, why and until when
    hold: str | None = None
    reads_protections: bool = False  # an earlier release does not


class EvaluatorHealth(Struct, frozen=True):
    """The mark named "health"."""

    coverage: Coverage | None = None  # as of the last cycle that ran to its end
    failing: list[str] = []  # the sources that failed when last used
