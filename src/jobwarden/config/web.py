"""The `web:` section of the evaluator's file."""

import ipaddress
import re
from urllib.parse import urlsplit

from msgspec import field

from jobwarden.model.settings import Address, Duration, Section
from jobwarden.model.units import DAY

_ONE_NAME = r"[^\s,;*]+"


class ProxyConfig(Section, frozen=True, kw_only=True):
    """A proxy that signs people in, and proves itself with a secret in the header X-Jobwarden-Secret."""

    secret_file: str
    user_header: str = "X-Forwarded-User"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9-]+", self.user_header):
            raise ValueError("user_header: accepts letters, digits and dashes, such as X-Forwarded-User")


class WebConfig(Section, frozen=True, kw_only=True):
    url: str | None = None  # where browsers reach the pages, with any path prefix
    admins: frozenset[str] = frozenset()  # user names that see every job, as root does
    coordinators: dict[str, frozenset[str]] = field(default_factory=dict)  # by account: who sees its jobs
    link_lifetime: Duration = Duration(14 * DAY)
    proxy: ProxyConfig | None = None

    def __post_init__(self) -> None:
        if self.url is not None and not is_base_url(self.url):
            raise ValueError("url: expected an address such as https://hpc.example.org/jobwarden")
        if self.link_lifetime <= 0:
            raise ValueError("link_lifetime: must be above zero")
        for key, names in (("admins", self.admins), *(("coordinators", each) for each in self.coordinators.values())):
            for name in names:
                if not re.fullmatch(_ONE_NAME, name):
                    raise ValueError(f"{key}: {name!r} is not one user name: list names with commas, as in [ana, ben]")
        for account in self.coordinators:
            if not re.fullmatch(_ONE_NAME, account):
                raise ValueError(f"coordinators: {account!r} is not one account: write them as in {{physics: [ana]}}")

    @property
    def prefix(self) -> str:
        return urlsplit(self.url or "").path.rstrip("/")


def is_base_url(url: str) -> bool:
    return re.fullmatch(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::[0-9]{1,5})?(?:/[\w./~-]*)?", url) is not None


def is_loopback(address: Address) -> bool:
    try:
        return ipaddress.ip_address(address.host).is_loopback
    except ValueError:
        return address.host == "localhost"
