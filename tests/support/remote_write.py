"""Fills a Prometheus through its remote-write receiver, which puts samples where scrapes do: in the head block."""

import struct
from functools import lru_cache
from itertools import islice

import requests

SERIES_A_REQUEST = 1000


def encode_samples(samples):
    """(Unix seconds, value) pairs. Series with the same samples can share the result."""
    return b"".join(_field(2, struct.pack("<BdB", 9, value, 16) + _varint(round(at * 1000))) for at, value in samples)


def write(url, series):
    """Takes (labels, encoded samples) pairs, and returns how many there were."""
    count, series = 0, iter(series)
    with requests.Session() as session:
        session.trust_env = False
        while batch := list(islice(series, SERIES_A_REQUEST)):
            body = b"".join(_field(1, b"".join(map(_label, sorted(labels.items()))) + data) for labels, data in batch)
            # Snappy's format, with one literal and no compression.
            packed = _varint(len(body)) + struct.pack("<BI", 63 << 2, len(body) - 1) + body
            session.post(f"{url}/api/v1/write", packed, timeout=300).raise_for_status()
            count += len(batch)
    return count


@lru_cache(maxsize=4096)
def _label(pair):
    return _field(1, _field(1, pair[0].encode()) + _field(2, pair[1].encode()))


def _field(number, content):
    """A protobuf field that has a length."""
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


@lru_cache(maxsize=4096)
def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
