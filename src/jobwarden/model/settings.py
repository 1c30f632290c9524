"""The kinds of value that config files hold. Each reads itself from text and says what it accepts."""

import re
from functools import lru_cache
from typing import Self

from msgspec import Struct

from jobwarden.model.hosts import expand_hosts
from jobwarden.model.units import (
    format_duration,
    format_percent,
    parse_duration,
    parse_percent,
    parse_watts,
)

# Cached, since every verdict formats its rule's window and threshold in every cycle.
_duration_text, _percent_text = lru_cache(format_duration), lru_cache(format_percent)


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A mapping in a config file. `__post_init__` raises ValueError for keys that do not fit together."""


class Duration(float):
    """Seconds."""

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(parse_duration(text))

    def __str__(self) -> str:
        return _duration_text(self)


class Threshold(float):
    """A Percent or Watts, by its unit."""

    @classmethod
    def parse(cls, text: str) -> "Threshold":
        if "w" in text.lower():
            return Watts.parse(text)
        try:
            return Percent.parse(text)
        except ValueError as error:
            raise ValueError(f"{error}; or a power, such as 100W, for gpu_power") from None


class Watts(Threshold):
    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(parse_watts(text))

    def __str__(self) -> str:
        return f"{self:.10g} W"


class Percent(Threshold):
    """A share, 0 to 1."""

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(parse_percent(text))

    def __str__(self) -> str:
        return _percent_text(self)


class Address(str):
    """Where a daemon listens."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(?:[\w.-]*|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", text)
        if not match or int(match[1]) > 65535:
            raise ValueError(f"{text[:60]!r} is not HOST:PORT, such as 127.0.0.1:9822 or [::1]:9822")
        return cls(text)

    @property
    def host(self) -> str:
        return self.rpartition(":")[0].strip("[]") or "0.0.0.0"

    @property
    def port(self) -> int:
        return int(self.rpartition(":")[2])


class UserName(str):
    """A user's name. The loader turns a uid into the name."""


class HostList(str):
    hosts: frozenset[str]

    @classmethod
    def parse(cls, text: str) -> Self:
        hostlist = cls(text)
        hostlist.hosts = frozenset(expand_hosts(text, wildcards=True))
        return hostlist
