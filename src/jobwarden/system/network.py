"""The socket that a daemon serves on."""

import socket

from jobwarden.model.errors import JobwardenError
from jobwarden.model.settings import Address


def listen_on(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise JobwardenError(f"cannot listen on {address}: {cause}") from error
