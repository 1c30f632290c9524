"""Everything that jobwarden sends."""

import logging
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.notify import EmailConfig, is_address
from jobwarden.model.action import Action, Kind
from jobwarden.model.check import Check
from jobwarden.model.errors import UsageError
from jobwarden.model.schedulers import DEFAULT_SCHEDULER, SCHEDULERS
from jobwarden.model.text import printable
from jobwarden.notify.addresses import AddressBook
from jobwarden.notify.base import DeliveryError, Notice, ServerDownError, UnconfirmedError
from jobwarden.notify.checks import check_addresses, check_owners, check_server
from jobwarden.notify.compose import Composer, Letter
from jobwarden.notify.deadline import in_background
from jobwarden.notify.smtp import MailServer
from jobwarden.notify.views import Digest, HangView, JobView, RunView, Summary, job_view
from jobwarden.notify.webhook import Webhook
from jobwarden.schedulers.connect import detect_kind

log = logging.getLogger(__name__)

OWNER_KINDS = (Kind.WARN, Kind.CANCEL, Kind.ALL_CLEAR, Kind.HOLD_ARRAY, Kind.SIGNAL, Kind.REQUEUE_HOLD)


class _Mail(NamedTuple):
    config: EmailConfig
    addresses: AddressBook
    composer: Composer
    server: MailServer


class Notifications:
    """A Notifier. The constructor reads secrets and tries the templates, and raises UsageError over a bad one."""

    def __init__(self, config: EvaluatorConfig, cluster: str) -> None:
        email = config.email
        self._email = _Mail(email, AddressBook(email), Composer(email, cluster), MailServer(email)) if email else None
        self._scheduler = SCHEDULERS[detect_kind(config.scheduler) or DEFAULT_SCHEDULER]
        self._admins = email.admins if email else ()
        self._webhook = Webhook(config.webhook, cluster) if config.webhook else None

    def mail_owner(self, notices: Sequence[Notice]) -> str:
        user, kind, jobs = self._views(notices)
        return self._to_user(user, kind, {job.link for job in jobs}, jobs=jobs)

    def mail_copy(self, notices: Sequence[Notice]) -> None:
        user, kind, jobs = self._views(notices)
        subject, text = self._mail.composer.write(kind, user=printable(user), jobs=jobs)
        self._to_admins(
            Letter(f"{subject} (copy of the mail to {printable(user, 64)})", text), {job.link for job in jobs}
        )

    def mail_admins(self, action: Action) -> None:
        if self._admins:
            self._to_admins(self._mail.composer.write(action.kind, detail=printable(action.detail, 2000), at=action.at))

    def greet(self) -> None:
        self._mail.server.greet()

    def connecting(self) -> bool:
        return self._mail.server.connecting()

    def post(self, actions: Sequence[Action]) -> None:
        if self._webhook and actions:
            self._webhook.post(actions)

    def mail_reports(self, user: str, runs: Sequence[RunView], count: int) -> str:
        """`runs` are the first of `count` that have ended."""
        return self._to_user(user, "report", {run.link for run in runs}, runs=runs, count=count)

    def mail_hangs(self, user: str, hangs: Sequence[HangView]) -> str:
        return self._to_user(user, "hang", {hang.link for hang in hangs}, hangs=hangs)

    def mail_digest(self, user: str, digest: Digest) -> str:
        return self._to_user(user, "digest", {run.link for run in digest.worst}, digest=digest)

    def mail_summary(self, summary: Summary) -> None:
        if self._admins:
            self._to_admins(self._mail.composer.write("summary", summary=summary))

    def send_test(self, address: str) -> None:
        if not is_address(address):
            raise UsageError(f"{address[:60]!r} is not one plain address, such as ops@example.org")
        self._send([address], "test")

    def check(self, owners: Collection[str] = ()) -> list[Check]:
        """Sends nothing. `owners` are the users who have a live job."""
        if self._email is None:
            return [Check("mail", "warn", "none is configured: nobody is warned or cancelled", "add `email:`")]
        config, addresses, _, server = self._email
        reached, configured = check_server(config, server), check_addresses(config)
        if configured.status != "ok":
            return [reached, configured]
        return [
            reached,
            configured,
            *check_owners(owners, config, addresses, server if reached.status == "ok" else None),
        ]

    @property
    def _mail(self) -> _Mail:
        if self._email is None:
            raise DeliveryError("no address: the config has no `email` section")
        return self._email

    def _views(self, notices: Sequence[Notice]) -> tuple[str, Kind, list[JobView]]:
        subjects = {(notice.job.user, notice.action.kind) for notice in notices}
        if len(subjects) != 1 or notices[0].action.kind not in OWNER_KINDS:
            raise DeliveryError("a mail covers notices of one owner and one kind")
        user, kind = subjects.pop()
        jobs = [job_view(notice, self._mail.config.zone, self._scheduler) for notice in notices]
        return user, kind, [jobs[i] for i in sorted(range(len(jobs)), key=lambda i: _deadline(notices[i]))]

    def _to_user(self, user: str, template: str, links: Collection[str], **values: Any) -> str:
        address = self._mail.addresses.address_of(user)
        self._send([address], template, links, user=user, **values)
        return address

    def _to_admins(self, letter: Letter, links: Collection[str] = ()) -> None:
        """Returns if at least one admin was told."""
        composer, server = self._mail.composer, self._mail.server
        message = composer.encode(letter, self._admins, links)
        try:
            server.send(self._admins, message)
        except DeliveryError as error:
            if len(self._admins) == 1 or isinstance(error, ServerDownError | UnconfirmedError):
                raise
            # A 421 or a stall over one address ends the mail for all of them.
            copies = [in_background(partial(server.send, [admin], message)) for admin in self._admins]
            failures = [failure for copy in copies if (failure := copy.exception())]
            if len(failures) == len(copies):
                raise next((each for each in failures if isinstance(each, UnconfirmedError)), error) from None
            for failure in failures:
                log.warning("an admin was not told: %s", failure)

    def _send(self, recipients: Sequence[str], template: str, links: Collection[str] = (), **values: Any) -> None:
        composer = self._mail.composer
        self._mail.server.send(recipients, composer.encode(composer.write(template, **values), recipients, links))


def _deadline(notice: Notice) -> float:
    verdict = notice.action.verdict
    return float("inf") if verdict is None or verdict.deadline is None else verdict.deadline
