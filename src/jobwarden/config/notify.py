"""The `email:`, `webhook:` and `digests:` sections of the evaluator's file."""

import re
from datetime import tzinfo
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta

from jobwarden.model.settings import Duration, Section
from jobwarden.model.units import MINUTE

Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]

_DOMAIN = r"[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*"


def is_address(text: str) -> bool:
    """One bare address, with none of the characters that list, comment on or route addresses."""
    return len(text) <= 254 and re.fullmatch(rf"\w[\w+'-]*(?:\.[\w+'-]+)*@{_DOMAIN}", text, re.ASCII) is not None


class EmailConfig(Section, frozen=True, kw_only=True):
    host: Annotated[str, Meta(min_length=1)] = "localhost"
    port: Annotated[int, Meta(ge=1, le=65535)] = 25
    starttls: bool = False
    ca_file: str | None = None
    username: str | None = None
    password_file: str | None = None
    timeout: Duration = Duration(10)  # for a whole mail, and for one run of `address_command`
    sender: str
    domain: str | None = None
    address_command: tuple[str, ...] = ()  # is given the user's name, and prints the address
    admins: tuple[str, ...] = ()
    copy_cancellations: bool = False  # the admins get a copy of each notice that a job was ended
    hangs: bool = True  # owners are told once of a likely hang
    contact: str | None = None  # whom owners should ask
    time_zone: str | None = None
    templates: str | None = None  # a directory of overrides

    def __post_init__(self) -> None:
        for address in (self.sender, *self.admins):
            if not is_address(address):
                raise ValueError(f"{address[:60]!r} is not one plain address, such as hpc@example.org")
        if self.domain is not None and not re.fullmatch(_DOMAIN, self.domain):
            raise ValueError("`domain` accepts the part after the @, such as example.org")
        if self.copy_cancellations and not self.admins:
            raise ValueError("`copy_cancellations` needs `admins`")
        if self.domain and self.address_command:
            raise ValueError("give `domain` or `address_command`, not both")
        if bool(self.username) != bool(self.password_file):
            raise ValueError("`username` and `password_file` go together")
        if (self.username or self.ca_file) and not self.starttls:
            raise ValueError("`username` and `ca_file` need `starttls: true`: a password is never sent in clear")
        if not 0 < self.timeout <= MINUTE:
            raise ValueError("`timeout` accepts above 0s, up to 1m")
        try:
            _ = self.zone
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError("`time_zone` accepts a zone that this host knows, such as America/New_York") from None

    @property
    def zone(self) -> tzinfo | None:
        """The configured time zone, or None for this host's."""
        return ZoneInfo(self.time_zone) if self.time_zone else None


class WebhookConfig(Section, frozen=True, kw_only=True):
    url: str | None = None
    url_file: str | None = None  # whoever knows the URL can post, so it may be kept apart
    timeout: Duration = Duration(5)

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.url_file):
            raise ValueError("give one of `url` and `url_file`")
        if not 0 < self.timeout <= MINUTE:
            raise ValueError("`timeout` accepts above 0s, up to 1m")


class DigestsConfig(Section, frozen=True, kw_only=True):
    wasted_gpu_hours: Annotated[float, Meta(gt=0)] | None = None  # in a week, for an owner to get a digest
    wasted_cpu_hours: Annotated[float, Meta(gt=0)] | None = None
    admin_summary: bool = False
    day: Weekday = "monday"
    hour: Annotated[int, Meta(ge=0, le=23)] = 8

    def __post_init__(self) -> None:
        if not (self.wasted_gpu_hours or self.wasted_cpu_hours or self.admin_summary):
            raise ValueError("nothing would be sent: set `wasted_gpu_hours`, `wasted_cpu_hours` or `admin_summary`")
