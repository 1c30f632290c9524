"""Queues the digests and the admins' summary, once a week."""

from datetime import datetime, timedelta, tzinfo
from typing import get_args

from jobwarden.config.notify import DigestsConfig, Weekday
from jobwarden.evaluator.mail.contents import WEEK, Contents
from jobwarden.ledger.outbox import Queued, enqueue
from jobwarden.ledger.writer import Ledger
from jobwarden.model.units import DAY

WEEKS_MARK = "digest_weeks"
WEEKS_REMEMBERED = 200


def queue_week(ledger: Ledger, contents: Contents, until: float) -> None:
    """Every week is remembered, and not only the last, so a clock that was once ahead blocks no later one."""
    weeks = ledger.mark(WEEKS_MARK, list[float]) or []
    if any(abs(until - done) < WEEK - DAY / 2 for done in weeks):
        return
    # The first call only notes where digests begin.
    mails = [Queued("digest", until, user) for user in contents.owners_due(until)] if weeks else []
    with ledger.transaction():
        if weeks and until > min(weeks):
            enqueue(ledger, [*mails, Queued("summary", until)])
        ledger.set_mark(WEEKS_MARK, [*weeks, until][-WEEKS_REMEMBERED:])


def last_digest_time(wall: float, digests: DigestsConfig, zone: tzinfo | None) -> float:
    now = datetime.fromtimestamp(wall, zone)
    days_ago = (now.weekday() - get_args(Weekday).index(digests.day)) % 7
    due = now.replace(hour=digests.hour, minute=0, second=0, microsecond=0, fold=0) - timedelta(days=days_ago)
    return (due if due.timestamp() <= wall else due - timedelta(days=7)).timestamp()
