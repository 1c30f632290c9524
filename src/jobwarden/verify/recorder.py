"""Writes down a driver's replies, in the process that holds the driver."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from jobwarden.probes.guard_child import DriverSampler, Reply
from jobwarden.verify.recording import RecordedRound


class RecordingSampler:
    """A `DriverSampler` around another. After each round, what is new in `replies` is appended to the file."""

    def __init__(
        self, sampler: DriverSampler, replies: Callable[[], dict[str, object]], path: str, began: float
    ) -> None:
        self._sampler, self._replies, self._path, self._began = sampler, replies, path, began
        self._written: dict[str, object] = {}

    @property
    def needs_polling(self) -> bool:
        return self._sampler.needs_polling

    def drain(self) -> Reply:
        with self._round(poll=False):
            return self._sampler.drain()

    def poll(self) -> None:
        with self._round(poll=True):
            self._sampler.poll()

    @contextmanager
    def _round(self, *, poll: bool) -> Iterator[None]:
        at = round(time.monotonic() - self._began, 4)
        yield
        before, self._written = self._written, self._replies()
        changed = dict.fromkeys(before.keys() - self._written.keys())
        changed |= {key: reply for key, reply in self._written.items() if key not in before or before[key] != reply}
        with open(self._path, "ab") as file:
            file.write(msgspec.json.encode(RecordedRound(at, changed, poll)) + b"\n")
