"""Looks at each run that is recorded for a likely hang, and for a load that may be made to dodge the policy."""

from math import inf
from typing import NamedTuple

from jobwarden.diagnosis.dodge import WARNINGS_IN_A_ROW, LightLoad, dodge_evidence, light_load
from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.ledger.hangs import hang_of, save_hang
from jobwarden.ledger.reader import Reader
from jobwarden.ledger.records import RunRecord
from jobwarden.ledger.suspects import all_clears_after, save_suspect, warnings_of_run, warnings_of_user
from jobwarden.ledger.writer import Ledger
from jobwarden.model.action import Action
from jobwarden.model.job import State
from jobwarden.model.period import Period
from jobwarden.model.suspicions import Hang
from jobwarden.model.units import DAY
from jobwarden.report.hangs import can_show_hang, continued, hang_at_end, no_longer_seen

OWNERS_WARNINGS_WITHIN = 30 * DAY
MOST_WARNINGS_READ = 50  # an array's tasks are warned together


class Suspicions(NamedTuple):
    hang: Hang | None = None
    watch: bool = False  # it looks hung now, if not yet for long enough
    light_loads: tuple[LightLoad, ...] = ()  # WARNINGS_IN_A_ROW of them, or none


def examine(ledger: Reader, run: RunRecord, scheduler: str, settings: DiagnosisSettings) -> Suspicions:
    """Only reads, and so needs no transaction."""
    if not run.job.holds_gpus:
        return Suspicions()
    earlier, now = hang_of(ledger, run.id), hang_at_end(run, scheduler, settings)
    hang = continued(earlier, now, run, settings) if earlier and now else now
    if hang is None or hang.seconds < settings.likely_hang_after:
        hang = earlier and no_longer_seen(earlier, run, settings)
    elif run.job.state is not State.RUNNING:
        hang = no_longer_seen(hang, run, settings)
    return Suspicions(hang, now is not None, _light_loads(ledger, run, settings))


def save_suspicions(ledger: Ledger, run: RunRecord, found: Suspicions) -> None:
    save_hang(ledger, run.id, found.hang, checked=can_show_hang(run))
    if found.light_loads:
        save_suspect(ledger, run.id, found.light_loads[-1].warned, dodge_evidence(found.light_loads))


def _light_loads(ledger: Reader, run: RunRecord, settings: DiagnosisSettings) -> tuple[LightLoad, ...]:
    """Those that ended the run's latest warnings, or else its owner's."""
    own = warnings_of_run(ledger, run.id, MOST_WARNINGS_READ)
    # A load must have had time to fill the memory, as real work does.
    read_to = min((node.read_at or 0.0 for node in run.usage.nodes.values()), default=0.0)
    settled = read_to - 2 * settings.min_runtime if run.job.live else inf
    loads = ((warning, _light_load(ledger, warning, run)) for warning in reversed(own[-2:]))  # the newest may stand
    if (last := next((warning for warning, load in loads if load and load.cleared <= settled), None)) is None:
        return ()
    period = Period(last.at - OWNERS_WARNINGS_WITHIN, last.at)
    for warnings in (own, warnings_of_user(ledger, run.job.user, period, MOST_WARNINGS_READ)):
        if found := _in_a_row(ledger, [each for each in warnings if each.id < last.id] + [last], run):
            return found
    return ()


def _in_a_row(ledger: Reader, warnings: list[Action], run: RunRecord) -> tuple[LightLoad, ...]:
    """Warnings that stood at the same time count once, since one honest fix may end them all."""
    found: list[LightLoad] = []
    for warning in reversed(warnings):
        its_run = run if warning.run_id == run.id else ledger.run(warning.run_id or 0)
        if its_run is None or (load := _light_load(ledger, warning, its_run)) is None:
            break
        if not found or load.cleared < found[0].warned:
            found.insert(0, load)
        if len(found) == WARNINGS_IN_A_ROW:
            return tuple(found)
    return ()


def _light_load(ledger: Reader, warning: Action, run: RunRecord) -> LightLoad | None:
    age = run.progress.job_at(run.job, warning.at).elapsed
    return light_load(warning, all_clears_after(ledger, warning), run.usage, age)
