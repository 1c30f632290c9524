"""Everything that jobwarden sends."""

import shutil
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.notify import EmailConfig, is_address
from jobwarden.model.action import Action, Kind
from jobwarden.model.check import Check
from jobwarden.model.errors import UsageError
from jobwarden.model.text import printable
from jobwarden.notify.addresses import AddressBook
from jobwarden.notify.base import DeliveryError, Notice
from jobwarden.notify.compose import Composer
from jobwarden.notify.smtp import MailServer
from jobwarden.notify.views import Digest, RunView, Summary, job_view
from jobwarden.notify.webhook import Webhook

OWNER_KINDS = (Kind.WARN, Kind.CANCEL, Kind.ALL_CLEAR, Kind.HOLD_ARRAY)


class _Mail(NamedTuple):
    config: EmailConfig
    addresses: AddressBook
    composer: Composer
    server: MailServer


class Courier:
    """A Notifier. The constructor reads secrets and tries the templates, and raises UsageError over a bad one."""

    def __init__(self, config: EvaluatorConfig, cluster: str) -> None:
        email = config.email
        self._email = _Mail(email, AddressBook(email), Composer(email, cluster), MailServer(email)) if email else None
        self._admins = email.admins if email else ()
        self._webhook = Webhook(config.webhook, cluster) if config.webhook else None

    def mail_owner(self, notices: Sequence[Notice]) -> str:
        subjects = {(notice.job.user, notice.action.kind) for notice in notices}
        if len(subjects) != 1 or notices[0].action.kind not in OWNER_KINDS:
            raise DeliveryError("a mail covers notices of one owner and one kind")
        user, kind = subjects.pop()
        jobs = [job_view(notice, self._mail.config.zone) for notice in notices]
        jobs = [jobs[i] for i in sorted(range(len(jobs)), key=lambda i: _deadline(notices[i]))]
        return self._to_user(user, kind, {job.link for job in jobs}, jobs=jobs)

    def mail_admins(self, action: Action) -> None:
        if self._admins:
            self._send(self._admins, action.kind, detail=printable(action.detail, 2000), at=action.at)

    def post(self, actions: Sequence[Action]) -> None:
        if self._webhook and actions:
            self._webhook.post(actions)

    def mail_reports(self, user: str, runs: Sequence[RunView], count: int) -> None:
        """`runs` are the first of `count` that have ended."""
        self._to_user(user, "report", {run.link for run in runs}, runs=runs, count=count)

    def mail_digest(self, user: str, digest: Digest) -> None:
        self._to_user(user, "digest", {run.link for run in digest.worst}, digest=digest)

    def mail_summary(self, summary: Summary) -> None:
        if self._admins:
            self._send(self._admins, "summary", summary=summary)

    def send_test(self, address: str) -> None:
        if not is_address(address):
            raise UsageError(f"{address[:60]!r} is not one plain address, such as ops@example.org")
        self._send([address], "test")

    def check(self, owners: Collection[str] = ()) -> list[Check]:
        """Sends nothing. `owners` are the users who have a live job."""
        if self._email is None:
            return [Check("mail", "warn", "none is configured: nobody is warned or cancelled", "add `email:`")]
        return [_check_server(self._email), _check_addresses(self._email.config)]

    @property
    def _mail(self) -> _Mail:
        if self._email is None:
            raise DeliveryError("no address: the config has no `email` section")
        return self._email

    def _to_user(self, user: str, template: str, links: Collection[str], **values: Any) -> str:
        address = self._mail.addresses.address_of(user)
        self._send([address], template, links, user=user, **values)
        return address

    def _send(self, recipients: Sequence[str], template: str, links: Collection[str] = (), **values: Any) -> None:
        composer = self._mail.composer
        self._mail.server.send(recipients, composer.encode(composer.write(template, **values), recipients, links))


def _deadline(notice: Notice) -> float:
    verdict = notice.action.verdict
    return float("inf") if verdict is None or verdict.deadline is None else verdict.deadline


def _check_server(mail: _Mail) -> Check:
    try:
        mail.server.greet()
    except DeliveryError as error:
        return Check("mail server", "fail", str(error), "check host, port, starttls and the login under `email:`")
    tls = ", over verified TLS" if mail.config.starttls else ""
    login = f", and accepts the login of {mail.config.username}" if mail.config.username else ""
    return Check("mail server", "ok", f"{mail.server.name} answers{tls}{login}")


def _check_addresses(config: EmailConfig) -> Check:
    name = "mail addresses"
    if config.domain:
        return Check(name, "ok", f"owners are USER@{config.domain}")
    if not config.address_command:
        return Check(name, "warn", "owners have none: nobody is warned or cancelled", "set email.domain")
    program = config.address_command[0]
    if shutil.which(program):
        return Check(name, "ok", f"{program} gives them")
    return Check(name, "fail", f"{program} is not an executable", "write email.address_command as [PROGRAM, ARG, ...]")
