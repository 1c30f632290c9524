"""Runs the recorder beside the cycles, and brings runs up to date for whoever asks."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from copy import deepcopy

from msgspec.structs import replace

from jobwarden.evaluator.health import Health
from jobwarden.evaluator.recorder.collect import collect
from jobwarden.evaluator.recorder.recorder import Recorder
from jobwarden.ledger.records import RunRecord
from jobwarden.model.job import State
from jobwarden.notify.deadline import in_background
from jobwarden.system.clock import Clock
from jobwarden.telemetry.base import TelemetryError

log = logging.getLogger(__name__)

LONGEST_WAIT_FOR_FRESH = 8  # seconds
MOST_ASKING = 2  # at once; the others get what the ledger has, so that the pages and /metrics keep their threads


class _ClosedError(Exception):
    pass


class BackgroundRecorder:
    def __init__(self, recorder: Recorder, clock: Clock, health: Health) -> None:
        self._recorder, self._clock, self._health = recorder, clock, health
        self._due, self._no_cycle, self._closed = threading.Event(), threading.Event(), False
        self._asking = threading.Semaphore(MOST_ASKING)
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)
        self._thread.start()

    @contextmanager
    def cycle(self) -> Iterator[None]:
        """The recorder gives way meanwhile, since the threads share one interpreter, and makes a pass afterwards."""
        self._no_cycle.clear()
        try:
            yield
        finally:
            self._no_cycle.set()
            self._due.set()

    def refresh(self, runs: list[RunRecord]) -> list[RunRecord]:
        """The runs as of now, or as they are if that takes too long. Nothing is saved."""
        if not runs or not self._asking.acquire(blocking=False):
            return runs
        fresh = in_background(lambda: self._refreshed(deepcopy(runs)))
        return fresh.result() if wait([fresh], LONGEST_WAIT_FOR_FRESH).done else runs

    def close(self) -> None:
        """Waits only briefly: what is left undone stays due in the ledger."""
        self._closed = True
        self._no_cycle.set()
        self._due.set()
        self._thread.join(2)

    def _refreshed(self, runs: list[RunRecord]) -> list[RunRecord]:
        try:
            wiring, now = self._recorder.wiring, self._clock.wall()
            with suppress(TelemetryError):
                collect(runs, wiring.usage, now, now)
            for run in runs:
                if run.job.state is State.RUNNING and 0 < now - run.judged < 3 * wiring.config.interval:
                    run.job = replace(run.job, elapsed=run.job.elapsed + now - run.judged)
            return runs
        finally:
            self._asking.release()

    def _work(self) -> None:
        while self._due.wait() and not self._closed:
            self._due.clear()
            try:
                self._recorder.run_once(self._give_way)
            except _ClosedError:
                return
            except Exception as error:  # or the thread would end unnoticed
                log.exception("the recorder failed")
                self._health.failed("recorder", error)

    def _give_way(self) -> None:
        """For one interval at most, so that cycles with no pause between them do not starve the recorder."""
        self._no_cycle.wait(self._recorder.wiring.config.interval)
        if self._closed:
            raise _ClosedError
