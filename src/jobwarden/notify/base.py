"""What the enforcer asks of mail and the webhook."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from jobwarden.model.action import Action
from jobwarden.model.errors import JobwardenError
from jobwarden.model.finding import Finding
from jobwarden.model.job import Job
from jobwarden.model.units import MINUTE

if TYPE_CHECKING:
    from jobwarden.notify.views import Digest, HangView, RunView, Summary

RETRY_WITHIN = 5 * MINUTE  # the longest that a warning or a notice waits after a TemporaryError


class DeliveryError(JobwardenError):
    """This message was not accepted: no address, a refused recipient, a broken template."""


class TemporaryError(DeliveryError):
    """This message may be accepted soon: a 4xx reply, a dropped connection, a timeout, a failed `address_command`."""


class ServerDownError(TemporaryError):
    """The server failed before it heard who the message is for, so the rest can wait for the next cycle."""


class UnconfirmedError(DeliveryError):
    """The server took the message and never said that it accepted it. It may arrive all the same."""


class Notice(Struct, frozen=True):
    job: Job
    action: Action  # its verdict has the GPUs, the use and the deadline; its `rule_text` says what the rule forbids
    finding: Finding | None = None
    link: str | None = None  # to the job's page
    notes: list[str] = []  # of a warning: how the job would be ended
    standing: list[str] = []  # of an all-clear: the rules whose warnings go on


class Notifier(Protocol):
    """Every method raises DeliveryError when it fails. Several threads may send at once."""

    def mail_owner(self, notices: Sequence[Notice]) -> str:
        """One mail for notices of one owner and one kind, which is one of OWNER_KINDS.

        Returns the owner's address, and only if the server accepted the mail for that address.
        """

    def mail_copy(self, notices: Sequence[Notice]) -> None:
        """Sends the admins what `mail_owner` sends the owner."""

    def mail_admins(self, action: Action) -> None:
        """Mails the admins that a hold began or ended. Does nothing if no admins are configured."""

    def mail_reports(self, user: str, runs: Sequence["RunView"], count: int) -> str:
        """`runs` are the first of `count` that have ended. This and the next two return as `mail_owner` does."""

    def mail_hangs(self, user: str, hangs: Sequence["HangView"]) -> str: ...

    def mail_digest(self, user: str, digest: "Digest") -> str: ...

    def mail_summary(self, summary: "Summary") -> None:
        """Does nothing if no admins are configured."""

    def greet(self) -> None:
        """Connects to the mail server and sends nothing. Only called if the config has an `email` section."""

    def connecting(self) -> bool:
        """Whether a mail is waiting for the server and has not yet named its recipient. Needs `email` too."""

    def post(self, actions: Sequence[Action]) -> None:
        """One webhook message for the actions of a cycle. Does nothing if there is no webhook."""
