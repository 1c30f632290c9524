"""What the enforcer asks of mail and the webhook."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from jobwarden.model.action import Action
from jobwarden.model.errors import JobwardenError
from jobwarden.model.finding import Finding
from jobwarden.model.job import Job


class DeliveryError(JobwardenError):
    """This message was not accepted: no address, a refused recipient, a broken template."""


class ServerDownError(DeliveryError):
    """No message will be accepted just now, so the rest can wait for the next cycle."""


class UnconfirmedError(ServerDownError):
    """The server took the message and never said that it accepted it. It may arrive all the same."""


class Notice(Struct, frozen=True):
    job: Job
    action: Action  # its verdict has the GPUs, the use and the deadline; its `rule_text` says what the rule forbids
    finding: Finding | None = None
    link: str | None = None  # to the job's page


class Notifier(Protocol):
    """Every method raises DeliveryError when it fails."""

    def mail_owner(self, notices: Sequence[Notice]) -> str:
        """One mail for notices of one owner and one kind: warn, cancel, all_clear or hold_array.

        Returns the owner's address, and only if the server accepted the mail for that address.
        """

    def mail_admins(self, action: Action) -> None:
        """Of a hold, or its end. Does nothing if no admins are configured."""

    def post(self, actions: Sequence[Action]) -> None:
        """One webhook message for the actions of a cycle. Does nothing if there is no webhook."""
