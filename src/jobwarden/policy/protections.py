"""What an admin has spared with `jobwarden protect`."""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal

from msgspec import Struct

from jobwarden.model.job import Job
from jobwarden.model.rule import Exemption
from jobwarden.model.units import format_time
from jobwarden.policy.selection import fits


class Protection(Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    """Times are Unix seconds."""

    kind: Literal["job", "user", "account"]
    name: str
    at: float
    until: float
    by: str
    reason: str
    lifted_at: float | None = None
    lifted_by: str = ""

    def __post_init__(self) -> None:
        _ = self.selector

    @cached_property
    def selector(self) -> Exemption:
        return Exemption(**{f"{self.kind}s": frozenset({self.name})})  # type: ignore[arg-type]

    def in_force(self, wall: float) -> bool:
        return self.lifted_at is None and wall < self.until

    def covers(self, job: Job) -> bool:
        """A job whose owner's name is not known may be the protected user's."""
        return fits(self.selector, job) or (self.kind == "user" and job.owner_unknown)

    def __str__(self) -> str:
        return f"{self.kind} {self.name} is protected until {format_time(self.until)}: {self.reason}"


def protection_for(job: Job, protections: Iterable[Protection]) -> Protection | None:
    """The one that lasts longest."""
    return max((each for each in protections if each.covers(job)), key=lambda each: each.until, default=None)
