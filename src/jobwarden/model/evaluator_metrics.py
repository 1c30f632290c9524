"""The evaluator's own metrics. Each also has the label `cluster`, and none names a user."""

from msgspec import Struct


class EvaluatorMetric(Struct, frozen=True):
    name: str
    help: str
    labels: tuple[str, ...] = ()

    @property
    def counter(self) -> bool:
        return self.name.endswith("_total")


def _metric(name: str, help: str, *labels: str) -> EvaluatorMetric:
    return EvaluatorMetric(f"jobwarden_evaluator_{name}", help, labels)


INFO = _metric("info", "The evaluator's version and mode; always 1.", "version", "mode")
CYCLES = _metric("cycles_total", "Cycles that ran to their end.")
LAST_CYCLE = _metric("last_cycle_timestamp_seconds", "When a cycle last ran to its end.")
CYCLE_DURATION = _metric("cycle_duration_seconds", "How long that cycle took.")
INTERVAL = _metric("interval_seconds", "The configured time between cycles.")
SOURCE_UP = _metric("source_up", "Whether the source last worked.", "source")
ERRORS = _metric("errors_total", "Failures of the source.", "source")
JOBS = _metric("jobs", "Live jobs.")
VERDICTS = _metric("verdicts", "Live jobs by rule and status: breach, clear, unknown or exempt.", "rule", "status")
WARNED = _metric("warned_jobs", "Jobs under a warning.", "rule")
GPUS = _metric("allocated_gpus", "GPUs that live jobs hold; a shared one counts once.")
UNOBSERVED_GPUS = _metric("unobserved_gpus", "Allocated GPUs with no fresh, proven reading of their activity.")
UNENFORCEABLE_GPUS = _metric(
    "unenforceable_gpus", "Allocated GPUs whose job would not be cancelled however long it sat idle.", "reason"
)
ACTIONS = _metric(
    "actions_total", "Actions by kind (warn, cancel, all_clear and others) and outcome.", "kind", "outcome"
)
OVERDUE_RUNS = _metric("recorder_overdue_runs", "Runs that the recorder should have recorded before the last cycle.")
PAUSED = _metric("paused", "1 while an admin has paused warnings and cancelling.")
HOLD = _metric("hold", "1 while warnings and cancelling are on hold because many jobs went quiet together.")

EVALUATOR_METRICS = tuple(value for value in list(globals().values()) if isinstance(value, EvaluatorMetric))
