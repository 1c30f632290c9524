"""How much of the cluster can be enforced, and why the rest cannot."""

from enum import StrEnum

from msgspec import Struct

from jobwarden.model.text import counted


class Exclusion(StrEnum):
    """Why a job would not be cancelled however long it sat idle. If several apply, the first listed is shown."""

    CANCEL_FAILED = "cancel_failed"
    NOT_CONFIRMED = "not_confirmed"
    OWNER_UNREACHABLE = "owner_unreachable"
    OWNER_UNKNOWN = "owner_unknown"
    HOURLY_LIMIT = "hourly_limit"
    NO_READINGS = "no_readings"
    OLD_READINGS = "old_readings"
    UNOWNED_WORK = "unowned_work"
    STRAY_PROCESS = "stray_process"
    UNPROVEN_MAPPING = "unproven_mapping"
    UNTRUSTED_AMD = "untrusted_amd"
    UNTRUSTED_MIG = "untrusted_mig"
    UNOBSERVED = "unobserved"
    NO_SIGNAL = "no_signal"
    SUSPENDED = "suspended"
    PROTECTED = "protected"
    EXCLUSIVE = "exclusive"
    JUST_STARTED = "just_started"
    EXEMPT = "exempt"
    NOT_COVERED = "not_covered"


ADVICE = {
    Exclusion.CANCEL_FAILED: "The scheduler was asked to cancel the job, and it still runs. The log says why.",
    Exclusion.NOT_CONFIRMED: "The job is due, but the last check before cancelling failed. `explain` says why.",
    Exclusion.OWNER_UNREACHABLE: "The warning could not be mailed. Run `jobwarden doctor` on the evaluator's host.",
    Exclusion.OWNER_UNKNOWN: "The owner's uid has no name on the evaluator's host, and may be an exempt user's.",
    Exclusion.HOURLY_LIMIT: "The job is due, but `limits.cancels_per_hour` is reached.",
    Exclusion.NO_READINGS: "A node gives no readings of the job. Check its agent, and that it is scraped.",
    Exclusion.OLD_READINGS: "The newest readings are too old. Check the agent, the scrapes and the store's delay.",
    Exclusion.UNOWNED_WORK: "A GPU works for a process in no job, such as a container. The agent's log names it.",
    Exclusion.STRAY_PROCESS: "The job ran on a GPU outside its allocation. Have the scheduler confine devices.",
    Exclusion.UNPROVEN_MAPPING: (
        "It is not proven which GPUs the job holds. Run `jobwarden doctor` on the node, and read its agent's log."
    ),
    Exclusion.UNTRUSTED_AMD: "A job on an AMD GPU is only warned, until `trusted_hardware` has `amd`.",
    Exclusion.UNTRUSTED_MIG: "A MIG slice with a process counts as idle only with `trusted_hardware: [mig]`.",
    Exclusion.UNOBSERVED: "The job's activity is unknown, or was for too long. Run `jobwarden doctor` on the node.",
    Exclusion.NO_SIGNAL: "The rule lacks a window of usable figures of power or SM activity. `explain` says why.",
    Exclusion.SUSPENDED: "The job is suspended or ending, or was resumed less than a window ago.",
    Exclusion.PROTECTED: "Cancelling its id would touch more than this job, so it is only warned.",
    Exclusion.EXCLUSIVE: "The job asked for no GPU and holds them through `--exclusive`, so it is only warned.",
    Exclusion.JUST_STARTED: "The job has just started, and its first readings have not come yet.",
    Exclusion.EXEMPT: "An exemption spares the job.",
    Exclusion.NOT_COVERED: "No rule that cancels applies to the job.",
}


class Excluded(Struct, frozen=True):
    """The jobs that cannot be enforced for one reason."""

    reason: str  # an Exclusion; plain text, so that a client can read the reasons of a later release
    advice: str
    gpus: int
    jobs: int
    examples: list[str]  # job ids
    nodes: list[str]  # those of the examples
    without_gpus: bool = False  # none of the jobs holds one

    @property
    def extent(self) -> str:
        jobs = counted(self.jobs, "job")
        return f"{jobs} with no GPU" if self.without_gpus else f"{counted(self.gpus, 'GPU')} of {jobs}"


class Coverage(Struct, frozen=True):
    allocated_gpus: int
    enforceable_gpus: int
    excluded: list[Excluded]  # most GPUs first
    without_signal: dict[str, int] = {}  # by rule: the jobs that it cannot judge, whatever other rules can
