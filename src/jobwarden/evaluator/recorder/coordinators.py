"""Copies the scheduler's account coordinators to the ledger, so that no request waits for the scheduler."""

from jobwarden.evaluator.tick_clock import TickClock
from jobwarden.ledger.coordinators import save_coordinators
from jobwarden.ledger.writer import Ledger
from jobwarden.model.units import HOUR
from jobwarden.schedulers.base import Scheduler

CYCLES_APART = 5


class CoordinatorCopier:
    def __init__(self, ledger: Ledger, time: TickClock) -> None:
        self._ledger, self._time, self._due = ledger, time, 0.0

    def copy_if_due(self, scheduler: Scheduler, interval: float) -> bool:
        """Returns whether it asked."""
        if self._time.tick() < self._due:
            return False
        self._due = self._time.tick() + CYCLES_APART * interval
        accounts = scheduler.coordinators()
        with self._ledger.transaction():
            expires = self._time.wall() + max(HOUR, 2 * CYCLES_APART * interval)
            save_coordinators(self._ledger, accounts, expires)
        return True
