"""One reason why a job is slow or wasteful."""

from msgspec import Struct


class Finding(Struct, frozen=True):
    id: str
    title: str
    evidence: str  # the numbers that show it
    advice: str
