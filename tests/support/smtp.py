"""A real SMTP server on loopback.

In a test:     with MailServer() as server: ...; server.mails
As a process:  with MailProcess(directory) as server: ...; server.mails
By hand:       python -m tests.support.smtp DIRECTORY PORT

Both take `server.refuse(address)` and `server.misbehave(fault)`; `misbehave(None)` mends it.
`server.fail(addresses, how, stage)` fails some recipients only; `fail([])` mends it.
`server.config(**more)` is the `email:` section that points at it.
"""

import asyncio
import email
import email.policy
import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult

from tests.support.waiting import free_port, until

FAULTS = (
    "hang",  # never greets
    "drip",  # greets a byte at a time, without end
    "nonsense",  # does not speak SMTP
    "yes",  # answers 250 to everything
    "closing",  # greets with 421
    "defer_sender",  # answers MAIL with 451
    "reject",  # refuses the message after its body
    "unconfirmed",  # keeps the message and never says so
    "hang_up",  # accepts the message, and drops the line at QUIT
)


@dataclass
class Mail:
    recipients: list[str]  # of the envelope
    raw: bytes

    @property
    def message(self):
        return email.message_from_bytes(self.raw, policy=email.policy.default)

    @property
    def subject(self):
        return str(self.message["Subject"])

    @property
    def text(self):
        return self.message.get_body(("plain",)).get_content().replace("\r\n", "\n")

    @property
    def html(self):
        part = self.message.get_body(("html",))
        return part and part.get_content()


class Mailbox:
    """The directory that holds a server's mails and its orders."""

    def __init__(self, directory, port):
        self.directory, self.port = Path(directory), port or free_port()
        self.directory.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def config(self, **more):
        usual = {"sender": "hpc@example.org", "domain": "example.org", "admins": ["ops@example.org"]}
        return {"host": "127.0.0.1", "port": self.port, **usual, **more}

    @property
    def mails(self):
        found = []
        for path in sorted(self.directory.glob("*.eml")):
            envelope, _, raw = path.read_bytes().partition(b"\r\n")
            found.append(Mail(envelope.decode().split()[1:], raw))
        return found

    def mails_to(self, address):
        return [mail for mail in self.mails if address in mail.recipients]

    def refuse(self, *addresses):
        """In place of those refused before."""
        self._write("refused", json.dumps(addresses).encode())

    def misbehave(self, fault):
        assert fault is None or fault in FAULTS
        self._write("fault", json.dumps(fault).encode())

    def fail(self, addresses, how="421", stage="RCPT"):
        """`how` is a reply code, "drop" or "stall". `stage` is "RCPT", "DATA", or "body" for after the message."""
        self._write("failing", json.dumps({address: [stage, how] for address in addresses}).encode())

    def order(self, name):
        path = self.directory / name
        return json.loads(path.read_text()) if path.exists() else None

    def _write(self, name, content):
        draft = self.directory / f"{name}.new"
        draft.write_bytes(content)
        draft.replace(self.directory / name)


class _Protocol(SMTP):
    async def _handle_client(self):
        server = self.event_handler
        server.connections += 1
        if len(server.open) >= server.limit:
            server.turned_away += 1
            await self.push("421 Too many connections")
            return self.transport.close()
        server.open.add(self)
        server.most_open = max(server.most_open, len(server.open))
        try:
            return await self._serve()
        finally:
            server.open.discard(self)

    async def smtp_MAIL(self, argument):
        if self.event_handler.order("fault") == "defer_sender":
            return await self.push("451 Try again later")
        return await super().smtp_MAIL(argument)

    async def smtp_DATA(self, argument):
        if reply := await self.failure("DATA", self.envelope.rcpt_tos):
            return await self.push(reply)
        return await super().smtp_DATA(argument)

    async def failure(self, stage, addresses):
        failing = self.event_handler.order("failing") or {}
        how = next((how for at, how in filter(None, map(failing.get, addresses)) if at == stage), None)
        if how == "drop":
            self.transport.abort()
        if how in ("drop", "stall"):
            await asyncio.Event().wait()  # cancelled when the connection ends
        return how and f"{how} Not for this recipient"

    async def _serve(self):
        match self.event_handler.order("fault"):
            case "closing":
                await self.push("421 Closing down")
            case "hang":
                await self._reader.read()
            case "drip":
                while self.transport:
                    self.transport.write(b"2")
                    await asyncio.sleep(0.05)
            case "nonsense":
                self.transport.write(b"\xff\x00HTTP/1.1 400 what\r\n\r\n")
                await self._reader.read()
            case "yes":
                await self.push("220 hello")
                while await self._reader.readline():
                    await self.push("250 OK")
            case _:
                await asyncio.sleep(self.event_handler.greeting_delay)
                return await super()._handle_client()
        return self.transport and self.transport.close()


class MailServer(Mailbox):
    """`tls` is a server's SSLContext, for STARTTLS. `login` is the (user, password) that it then demands.

    It turns away connections past `limit`, and takes `greeting_delay` seconds to greet.
    """

    def __init__(self, directory=None, port=None, *, tls=None, login=None):
        self._scratch = None if directory else tempfile.TemporaryDirectory()
        super().__init__(directory or self._scratch.name, port)
        self._tls, self._login, self._thread = tls, login, None
        self.logins, self.open = [], set()
        self.limit, self.greeting_delay = float("inf"), 0
        self.connections = self.most_open = self.turned_away = 0

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(listener)), daemon=True)
        self._thread.start()

    def stop(self):
        if self._thread:
            self._stopping.set()
            self._thread.join(30)
            self._thread = None

    async def _serve(self, listener):
        server = await asyncio.get_running_loop().create_server(self._connection, sock=listener)
        await asyncio.sleep(0)
        while not self._stopping.is_set():
            await asyncio.sleep(0.05)
        server.close()

    def _connection(self):
        # A login is offered in clear too, so that a test can see a client that falls for it.
        return _Protocol(
            self,
            hostname="localhost",
            tls_context=self._tls,
            authenticator=self._authenticate,
            auth_require_tls=False,
        )

    def _authenticate(self, server, session, envelope, mechanism, given):
        self.logins.append((given.login.decode(), given.password.decode()))
        return AuthResult(success=self.logins[-1] == self._login, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self._login and not session.authenticated:
            return "530 Log in first"
        if address in (self.order("refused") or ()):
            return "550 No such user"
        if reply := await server.failure("RCPT", [address]):
            return reply
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.order("fault") == "reject":
            return "554 Looks like spam"
        if reply := await server.failure("body", envelope.rcpt_tos):
            return reply
        delivered = f"Delivered-To: {' '.join(envelope.rcpt_tos)}\r\n".encode()
        self._write(f"{time.time_ns()}.eml", delivered + envelope.original_content)
        if self.order("fault") == "unconfirmed":
            server.transport.abort()
        return "250 OK"

    async def handle_QUIT(self, server, session, envelope):
        if self.order("fault") == "hang_up":
            server.transport.abort()
        self.open.discard(server)  # before the client can connect again
        return "221 Bye"


class MailProcess(Mailbox):
    def __init__(self, directory, port=None):
        super().__init__(directory, port)
        self.process = None

    def start(self):
        command = [sys.executable, "-m", "tests.support.smtp", str(self.directory.absolute()), str(self.port)]
        self.process = subprocess.Popen(command, cwd=Path(__file__).parents[2])
        until(self._listening, "the mail server")

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def _listening(self):
        assert self.process.poll() is None, "the mail server exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


if __name__ == "__main__":
    with MailServer(sys.argv[1], int(sys.argv[2])):
        threading.Event().wait()
