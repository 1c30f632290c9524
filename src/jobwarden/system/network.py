"""Sockets: listening, and reading against a deadline."""

import io
import socket
import time
from typing import Any

from jobwarden.model.errors import JobwardenError
from jobwarden.model.settings import Address


class DeadlineReader(io.RawIOBase):
    """A socket's own timeout is the longest silence, which a peer that drips bytes never reaches."""

    def __init__(self, channel: socket.socket, deadline: float) -> None:
        """`deadline` is by the monotonic clock."""
        self._channel, self._deadline = channel, deadline
        self._stream = channel.makefile("rb", buffering=0)  # keeps the socket open as long as this reader is

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._channel.settimeout(left)
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()


def listen_on(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise JobwardenError(f"cannot listen on {address}: {cause}") from error
