"""A mail server on loopback that keeps what it is sent."""

import email
import email.policy
import socket
from collections import deque
from email.message import EmailMessage

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, Envelope, Session


class Inbox:
    def __init__(self) -> None:
        self.unread: deque[EmailMessage] = deque()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self._server = Controller(self, hostname="127.0.0.1", port=self.port, server_hostname="demo", ready_timeout=30)
        self._server.start()

    def close(self) -> None:
        self._server.stop()

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        self.unread.append(email.message_from_bytes(envelope.original_content or b"", policy=email.policy.default))
        return "250 OK"
