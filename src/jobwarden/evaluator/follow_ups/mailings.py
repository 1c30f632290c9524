"""When reports and digests go out. Each is sent at most once: a crash can lose one, but never repeats it."""

import logging
import re
import time
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo
from functools import partial
from typing import NamedTuple, get_args

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.notify import DigestsConfig, Weekday
from jobwarden.evaluator.follow_ups.contents import WEEK, Contents
from jobwarden.ledger.database import ledger_errors
from jobwarden.ledger.digests import Queued, dequeue, enqueue, outbox
from jobwarden.ledger.records import RunRecord
from jobwarden.ledger.writer import Ledger
from jobwarden.model.text import printable
from jobwarden.model.units import DAY, HOUR, MINUTE
from jobwarden.notify.base import DeliveryError, ServerDownError, TemporaryError, UnconfirmedError
from jobwarden.notify.dispatch import Mail, dispatch, send_order, stall_time
from jobwarden.notify.notifications import Notifications

log = logging.getLogger(__name__)

BUDGET = 10.0  # seconds of a cycle after which no further mail is begun
BETWEEN_REPORTS = 5 * MINUTE  # to one owner, so that an array's tasks share mails
LONGEST_WAIT, LONGEST_TEMPORARY_WAIT = HOUR, 10 * MINUTE  # after a failure
GIVE_UP_AFTER = 3 * DAY
WEEKS_MARK = "digest_weeks"
WEEKS_REMEMBERED = 200

_OPT_IN = re.compile(r"jobwarden:report\b", re.IGNORECASE)


class _Wait(NamedTuple):
    since: float = 0.0
    seconds: float = 0.0
    failures: int = 0

    def holds(self, wall: float) -> bool:
        return self.since <= wall < self.since + self.seconds

    def after(self, error: DeliveryError, wall: float) -> "_Wait":
        longest = LONGEST_TEMPORARY_WAIT if isinstance(error, TemporaryError) else LONGEST_WAIT
        return _Wait(wall, min(max(2 * self.seconds, MINUTE), longest), self.failures + 1)


class Mailings:
    def __init__(
        self,
        config: EvaluatorConfig,
        cluster: str,
        scheduler_kind: str,
        ledger: Ledger,
        notifications: Notifications,
        link: Callable[[RunRecord], str | None],
    ) -> None:
        self._config, self._ledger, self._notifications = config, ledger, notifications
        self._contents = Contents(config, cluster, scheduler_kind, ledger, link)
        self._server_wait = _Wait()
        self._waits: dict[tuple[str, str], _Wait] = {}  # by kind and user

    def job_ended(self, record: RunRecord) -> None:
        """Call inside the transaction that saves the end."""
        job = record.job
        if self._config.email and _OPT_IN.search(job.comment):
            enqueue(self._ledger, [Queued("report", job.ended or job.started + job.elapsed, job.user, record.id)])

    def send_due(self, wall: float) -> None:
        """Call outside transactions. Raises the last DeliveryError, after sending what can be sent."""
        if not self._config.email:
            return
        stop = time.monotonic() + BUDGET
        with ledger_errors(self._ledger.state_dir):
            if self._config.digests:
                self._queue_week(last_digest_time(wall, self._config.digests, self._config.email.zone))
            if not self._server_wait.holds(wall):
                self._drain(wall, stop)

    def _queue_week(self, until: float) -> None:
        """Every week is remembered, and not only the last, so a clock that was once ahead blocks no later one."""
        weeks = self._ledger.mark(WEEKS_MARK, list[float]) or []
        if any(abs(until - done) < WEEK - DAY / 2 for done in weeks):
            return
        with self._ledger.transaction():
            if weeks and until > min(weeks):  # the first call only notes where digests begin
                enqueue(self._ledger, [Queued("digest", until, user) for user in self._contents.owners_due(until)])
                enqueue(self._ledger, [Queued("summary", until)])
            self._ledger.set_mark(WEEKS_MARK, [*weeks, until][-WEEKS_REMEMBERED:])

    def _drain(self, wall: float, stop: float) -> None:
        batches: dict[tuple[str, str], list[Queued]] = {}
        for mail in outbox(self._ledger):
            batches.setdefault((mail.kind, mail.user), []).append(mail)
        waits = {key: self._waits.get(key, _Wait()) for key in batches}
        due = [key for key, wait in waits.items() if not wait.holds(wall)]
        due.sort(key=lambda key: send_order(waits[key].failures, waits[key].since if waits[key].failures else 0))
        failures: list[DeliveryError] = []
        begun = 0

        def begin(key: tuple[str, str]) -> Mail:
            nonlocal begun
            begun += 1
            with self._ledger.transaction():
                dequeue(self._ledger, batches[key])
            return Mail(self._sender(batches[key]), partial(done, key), waits[key].failures)

        def done(key: tuple[str, str], error: DeliveryError | None) -> None:
            if error is None:
                self._waits[key], self._server_wait = _Wait(wall, BETWEEN_REPORTS), _Wait()
                return
            failures.append(error)
            if not isinstance(error, ServerDownError):
                self._waits[key] = waits[key].after(error, wall)
            elif not self._server_wait.holds(wall):
                self._server_wait = self._server_wait.after(error, wall)
            if not isinstance(error, UnconfirmedError):
                self._put_back(batches[key], wall)

        stall = stall_time(self._config.email)
        dispatch(map(begin, due), lambda: not begun or time.monotonic() <= stop, self._notifications, stall)
        if failures:
            raise failures[-1]

    def _put_back(self, batch: list[Queued], wall: float) -> None:
        again = [mail for mail in batch if wall - mail.at < GIVE_UP_AFTER]
        if len(again) < len(batch):
            log.warning("gave up on the %s for %s", batch[0].kind, printable(batch[0].user) or "the admins")
        with self._ledger.transaction():
            enqueue(self._ledger, again)

    def _sender(self, batch: list[Queued]) -> Callable[[], None]:
        """Reads the ledger now, so that another thread can send."""
        mail, digests = batch[0], self._config.digests
        if mail.kind == "report" and (runs := self._contents.reports([each.run_id for each in batch])):
            return partial(self._notifications.mail_reports, mail.user, runs, len(batch))
        if mail.kind == "digest" and digests and (digest := self._contents.digest(mail.user, mail.at)):
            return partial(self._notifications.mail_digest, mail.user, digest)
        if mail.kind == "summary" and digests and digests.admin_summary:
            return partial(self._notifications.mail_summary, self._contents.summary(mail.at))
        return lambda: None


def last_digest_time(wall: float, digests: DigestsConfig, zone: tzinfo | None) -> float:
    now = datetime.fromtimestamp(wall, zone)
    days_ago = (now.weekday() - get_args(Weekday).index(digests.day)) % 7
    due = now.replace(hour=digests.hour, minute=0, second=0, microsecond=0, fold=0) - timedelta(days=days_ago)
    return (due if due.timestamp() <= wall else due - timedelta(days=7)).timestamp()
