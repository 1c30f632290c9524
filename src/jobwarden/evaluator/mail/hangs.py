"""Whether an owner may be mailed about a likely hang now. The recorder asks before it queues, and the outbox again."""

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.evaluator.pause import read_switch
from jobwarden.evaluator.protections import may_be_protected
from jobwarden.ledger.hangs import hang_of, is_untold
from jobwarden.ledger.reader import Reader
from jobwarden.ledger.records import RunRecord
from jobwarden.model.job import State
from jobwarden.model.suspicions import Hang
from jobwarden.model.verdict import Status

HANG_MAIL = "hang"  # its kind in the queue


def hang_to_tell(ledger: Reader, run: RunRecord, config: EvaluatorConfig, wall: float) -> Hang | None:
    """None if there is none, the owner has been told, or the site has asked for quiet."""
    if config.mode == "observe" or not (config.email and config.email.hangs) or not is_untold(ledger, run.id):
        return None
    hang, status = hang_of(ledger, run.id), ledger.status()
    if not (hang and hang.status == "ongoing" and run.job.state is State.RUNNING):
        return None
    if wall - hang.until > 2 * max(config.diagnosis.min_runtime, 2 * config.interval):
        return None  # it may have recovered since
    quiet = read_switch(config.state_path).stops(wall) or (status and status.hold) or _spared(run, config, wall)
    return None if quiet or may_be_protected(run.job, config.state_path, wall) else hang


def _spared(run: RunRecord, config: EvaluatorConfig, wall: float) -> bool:
    """True if its owner has asked for time, or the site has rules on GPUs and none of them may warn this job."""
    on_gpus = {rule.name for rule in config.rules if rule.on_gpus}
    verdicts = [verdict for verdict in run.verdicts if verdict.rule in on_gpus]
    if any((verdict.extended_until or 0.0) > wall for verdict in verdicts):
        return True
    return bool(on_gpus) and all(v.rehearsal or v.status in (Status.EXEMPT, Status.UNMATCHED) for v in verdicts)
