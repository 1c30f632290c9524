"""The one queue of mail that is owed. A mail is written when it is sent."""

from collections.abc import Iterable
from typing import NamedTuple

from jobwarden.ledger.reader import Reader
from jobwarden.ledger.writer import Ledger

COPY = "copy of "  # before an action's kind: the admins' copy of the owner's mail


class Queued(NamedTuple):
    kind: str  # an action's kind, or "hang", "report", "digest" or "summary"
    at: float  # the time of the action, or the end of the job or week
    user: str | None = None  # None for the admins
    run_id: int | None = None
    action_id: int | None = None

    @property
    def is_copy(self) -> bool:
        return self.kind.startswith(COPY)

    @property
    def name(self) -> str:
        """A later mail of the same name replaces it, as this week's digest does last week's."""
        if self.action_id:
            return f"{'copy' if self.is_copy else 'action'}:{self.action_id}"
        return f"{self.kind}:{self.run_id or self.user or ''}"


def queued_mail(ledger: Reader) -> list[Queued]:
    rows = ledger.db.execute(f"SELECT {', '.join(Queued._fields)} FROM outbox ORDER BY action_id, at, run_id")
    return [Queued(*row) for row in rows]


def enqueue(ledger: Ledger, mails: Iterable[Queued]) -> None:
    ledger.db.executemany("INSERT OR REPLACE INTO outbox VALUES (?, ?, ?, ?, ?, ?)", [(m.name, *m) for m in mails])


def dequeue(ledger: Ledger, mails: Iterable[Queued]) -> None:
    ledger.db.executemany("DELETE FROM outbox WHERE name = ?", [(mail.name,) for mail in mails])
