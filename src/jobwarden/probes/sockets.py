"""The bytes that each TCP connection has moved, as in `ss -ti`. Unlike /proc/PID/io, this needs no privilege."""

import os
import socket
import struct
from collections.abc import Container, Iterator

_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_ERROR, _DONE = 2, 3
_TCP_INFO = 2
_OPEN = 1 << 1 | 1 << 4 | 1 << 5 | 1 << 8  # established, or closed in one direction

_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_REQUEST = struct.Struct("=BBBxI48x")  # inet_diag_req_v2: family, protocol, attributes wanted, states
_SOCKET = struct.Struct("=44xQ12xI4x")  # inet_diag_msg: cookie, uid
_ATTRIBUTE = struct.Struct("=HH")  # length, type
_BYTES = struct.Struct("=120xQQ")  # tcp_info: acknowledged, received


def tcp_bytes(uids: Container[int | None]) -> dict[tuple[int, int], int]:
    """Sent and received, by the socket's uid and its cookie, which is never reused. Raises OSError if not known."""
    moved = {}
    for family in (socket.AF_INET, socket.AF_INET6):
        for message in _dump(family):
            cookie, uid = _SOCKET.unpack_from(message)
            if uid in uids and len(info := _tcp_info(message)) >= _BYTES.size:
                moved[uid, cookie] = sum(_BYTES.unpack_from(info))
    return moved


def _dump(family: int) -> Iterator[bytes]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _TCP_INFO - 1, _OPEN)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP_REQUEST) + request)
        while answer := kernel.recv(65536):
            at = 0
            while at < len(answer):
                length, kind, _ = _HEADER.unpack_from(answer, at)
                body = answer[at + _HEADER.size : at + length]
                if kind in (_ERROR, _DONE):
                    if error := -struct.unpack_from("=i", body)[0]:
                        raise OSError(error, os.strerror(error))
                    return
                yield body
                at += _aligned(length)


def _tcp_info(message: bytes) -> bytes:
    """Empty for a socket that its program has closed."""
    at = _SOCKET.size
    while at < len(message):
        length, kind = _ATTRIBUTE.unpack_from(message, at)
        if kind == _TCP_INFO:
            return message[at + _ATTRIBUTE.size : at + length]
        at += _aligned(length)
    return b""


def _aligned(length: int) -> int:
    return (length + 3) & ~3
