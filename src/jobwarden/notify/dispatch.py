"""Sends a batch of mails so that one that fails or stalls does not hold up the others."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple, Protocol

from jobwarden.config.notify import EmailConfig
from jobwarden.notify.base import DeliveryError, ServerDownError, TemporaryError
from jobwarden.notify.deadline import in_background

MOST_AT_ONCE = 32
FAILING_AFTER = 2  # failures in a row
MOST_FAILING = 10  # such mails that may fail again in one batch, which spares a server that defers everything
_POLL = 0.02  # seconds


class Server(Protocol):
    def connecting(self) -> bool: ...


class Mail(NamedTuple):
    send: Callable[[], Any]  # may run in another thread, so it must not touch the ledger or a run
    done: Callable[[Any], None]  # runs in the caller's thread, with what `send` returned or its DeliveryError
    failures: int = 0  # of earlier tries


def send_order(failures: int, due: float) -> tuple[int, float]:
    """A sort key: new mails, then those that failed once, then the rest; each by how long it has waited."""
    return min(failures, FAILING_AFTER), due


def stall_time(config: EmailConfig | None) -> float | None:
    """After how many seconds a mail counts as stalled. With no mail server, none can."""
    return min(config.timeout / 5, 2.0) if config else None


def dispatch(mails: Iterator[Mail], go_on: Callable[[], bool], server: Server | None, stall: float | None) -> None:
    """Mails go one at a time, and two more may run beside each that has stalled. Stops if the server is down.

    A mail is taken from `mails` only at the moment when it is sent, and only while `go_on()`.
    Every mail that was taken is `done` before this returns, also if `mails` or another's `done` raises.
    """
    _Batch(mails, go_on, server, stall).run()


class _Running(NamedTuple):
    mail: Mail
    began: float
    beside: int  # how many others were running then


class _Batch:
    def __init__(
        self, mails: Iterator[Mail], go_on: Callable[[], bool], server: Server | None, stall: float | None
    ) -> None:
        self._mails, self._go_on, self._server, self._stall = mails, go_on, server, stall
        self._running: dict[Future[Any], _Running] = {}
        self._turned_away: list[tuple[Mail, ServerDownError]] = []  # perhaps by a limit on connections
        self._most, self._failed_again = MOST_AT_ONCE, 0
        self._stopped = self._all_taken = False
        self._errors: list[Exception] = []

    def run(self) -> None:
        while self._has_more() or self._running:
            if self._has_more() and self._has_room():
                self._guarded(self._begin)
            ended = wait(self._running, _POLL, FIRST_COMPLETED).done
            for future in [future for future in self._running if future in ended]:
                self._guarded(self._end, future)
        for mail, error in self._turned_away:
            self._guarded(mail.done, error)
        if self._errors:
            raise self._errors[0]

    def _guarded(self, step: Callable[..., None], *arguments: object) -> None:
        """After an error, such as a full disk, the mails that are on their way still need their outcomes."""
        try:
            step(*arguments)
        except Exception as error:
            self._stopped = True
            self._errors.append(error)

    def _has_more(self) -> bool:
        return not self._stopped and (not self._all_taken or bool(self._turned_away))

    def _has_room(self) -> bool:
        if not (running := self._running.values()):
            return True
        stalled = sum(time.monotonic() - each.began >= (self._stall or 0) for each in running)
        failing = self._failed_again + sum(each.mail.failures >= FAILING_AFTER for each in running)
        if len(running) >= min(1 + 2 * stalled, self._most) or failing >= MOST_FAILING:
            return False
        # More connections do not help a server that is slow to greet.
        return not (self._server and self._server.connecting())

    def _begin(self) -> None:
        if not self._go_on():
            self._stopped = True
            return
        mail = self._turned_away.pop(0)[0] if self._turned_away else next(self._mails, None)
        if mail is None:
            self._all_taken = True
        elif self._stall is None:
            self._settle(mail, _outcome(mail))
        else:
            running = _Running(mail, time.monotonic(), len(self._running))
            self._running[in_background(lambda: _outcome(mail))] = running

    def _end(self, future: Future[Any]) -> None:
        mail, _, beside = self._running.pop(future)
        outcome = future.result()
        if isinstance(outcome, ServerDownError) and beside:
            self._most = min(self._most, beside)
            self._turned_away.append((mail, outcome))
        else:
            self._settle(mail, outcome)

    def _settle(self, mail: Mail, outcome: object) -> None:
        self._failed_again += isinstance(outcome, TemporaryError) and mail.failures >= FAILING_AFTER
        self._stopped |= isinstance(outcome, ServerDownError) or self._failed_again >= MOST_FAILING
        mail.done(outcome)


def _outcome(mail: Mail) -> object:
    try:
        return mail.send()
    except DeliveryError as error:
        return error
