"""Handing one message to the mail server."""

import logging
import smtplib
import socket
import ssl
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from jobwarden.config.notify import EmailConfig
from jobwarden.model.errors import UsageError
from jobwarden.model.text import printable
from jobwarden.notify.base import DeliveryError, ServerDownError, TemporaryError, UnconfirmedError
from jobwarden.notify.deadline import in_background
from jobwarden.system.files import read_secret

log = logging.getLogger(__name__)

SEND_THE_BODY, TOO_LARGE = 354, 552


class _Session(smtplib.SMTP):
    """A connection that another thread can cut, and that knows how far it got."""

    def __init__(self, host: str, timeout: float) -> None:
        super().__init__(local_hostname="localhost", timeout=timeout)
        self._host = host  # the name that the certificate must bear
        self.recipient_named = self.body_sent = self.finished = self._cut = False

    def rcpt(self, recip: str, options: Sequence[str] = ()) -> tuple[int, bytes]:
        self.recipient_named = True
        return super().rcpt(recip, options)

    def getreply(self) -> tuple[int, bytes]:
        if self._cut:
            raise TimeoutError
        code, text = super().getreply()
        self.body_sent |= code == SEND_THE_BODY
        return code, text

    def cut(self) -> None:
        self._cut = True
        if channel := self.sock:
            # Below TLS: an SSLSocket's own shutdown would leave the other thread writing in clear.
            with suppress(OSError):
                socket.socket.shutdown(channel, socket.SHUT_RDWR)


class MailServer:
    def __init__(self, config: EmailConfig) -> None:
        self._config = config
        self.name = f"{config.host}:{config.port}"
        self._sessions: set[_Session] = set()
        self._password = read_secret(config.password_file) if config.password_file else ""
        if not f"{config.username}{self._password}".isascii():
            raise UsageError("email: the user name and the password must be ASCII")
        try:
            self._tls = ssl.create_default_context(cafile=config.ca_file) if config.starttls else None
        except OSError as error:
            raise UsageError(f"email: cannot use the CA file {config.ca_file}: {error.strerror}") from error

    def send(self, recipients: Sequence[str], message: bytes) -> None:
        """Returns only if the server accepted the message for at least one recipient."""

        def hand_over(session: _Session) -> None:
            for address, (code, _) in session.sendmail(self._config.sender, recipients, message).items():
                log.warning("the mail server %s refused %s with %d", self.name, address, code)

        self._exchange(hand_over)

    def try_recipient(self, address: str) -> None:
        """Goes as far as naming the recipient, and sends nothing."""

        def ask(session: _Session) -> None:
            self._name_sender(session)
            if (reply := session.rcpt(address))[0] not in (250, 251):
                raise smtplib.SMTPRecipientsRefused({address: reply})

        self._exchange(ask)

    def connecting(self) -> bool:
        return any(not session.recipient_named for session in self._sessions.copy())

    def greet(self) -> None:
        """Goes as far as a mail would before naming its recipient."""
        self._exchange(self._name_sender)

    def _name_sender(self, session: _Session) -> None:
        if (reply := session.mail(self._config.sender))[0] != 250:
            raise smtplib.SMTPSenderRefused(*reply, self._config.sender)

    def _exchange(self, work: Callable[[_Session], None]) -> None:
        session = _Session(self._config.host, self._config.timeout)
        self._sessions.add(session)
        try:
            in_background(lambda: self._converse(session, work)).result(self._config.timeout)
        except (OSError, ValueError) as error:
            session.cut()
            if not session.finished:  # a failed QUIT does not undo an accepted mail
                raise self._failure(error, session) from error
        finally:
            self._sessions.remove(session)

    def _converse(self, session: _Session, work: Callable[[_Session], None]) -> None:
        with closing(session):
            session.local_hostname = socket.getfqdn()
            code, text = session.connect(self._config.host, self._config.port)
            if code != 220:
                raise smtplib.SMTPConnectError(code, text)
            if self._tls:
                session.starttls(context=self._tls)
            session.ehlo_or_helo_if_needed()
            if self._config.username:
                session.login(self._config.username, self._password)
            work(session)
            session.finished = True
            session.quit()

    def _failure(self, error: Exception, session: _Session) -> DeliveryError:
        server = f"the mail server {self.name}"
        # Once the recipient is named, even a 421 or a dropped line may concern that recipient alone.
        kind = UnconfirmedError if session.body_sent else TemporaryError if session.recipient_named else ServerDownError
        match error:
            case smtplib.SMTPRecipientsRefused():
                address, (code, text) = next(iter(error.recipients.items()))
                return _refusal(code, f"{server} refused {address}: {_reply(code, text)}")
            case smtplib.SMTPDataError(smtp_code=code) if 400 <= code < 600:
                return _refusal(code, f"{server} refused the message: {_reply(code, error.smtp_error)}")
            case smtplib.SMTPSenderRefused(smtp_code=code) if code == TOO_LARGE:
                return DeliveryError(f"{server} refused the message: {_reply(code, error.smtp_error)}")
            case smtplib.SMTPAuthenticationError():
                return kind(f"{server} refused the login of {self._config.username} with {error.smtp_code}")
            case smtplib.SMTPResponseException():
                return kind(f"{server} answered {_reply(error.smtp_code, error.smtp_error)}")
        if isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
            return kind(f"{server} did not finish in {self._config.timeout}")
        return kind(f"{server}: {printable(getattr(error, 'strerror', None) or str(error))}")


def _refusal(code: int, message: str) -> DeliveryError:
    return DeliveryError(message) if 500 <= code < 600 else TemporaryError(message)


def _reply(code: int, text: bytes | str) -> str:
    said = printable(text.decode(errors="replace") if isinstance(text, bytes) else text)
    return f"{code} {said}" if code > 0 else "something that is not SMTP"
