"""How a name in a selector is compared with the scheduler's: strictly for `match`, and loosely for `exempt`."""

import re
from collections.abc import Iterable

from jobwarden.model.hosts import short_host


class NameSet:
    """The names under one key of a selector."""

    def __init__(self, key: str, names: Iterable[str], *, loosely: bool) -> None:
        self._key, self._loosely = key, loosely
        self._names = {loose_form(key, name) if loosely else name for name in names}
        if key == "nodes":  # LSF's hosts are known here without their domain, as most of Slurm's are
            self._names |= set(map(_without_domain, self._names))
        # sacct cuts a long name short, and marks that with a plus.
        self._starts = tuple(name[:-1] for name in self._names if loosely and len(name) > 1 and name.endswith("+"))

    def __contains__(self, name: str) -> bool:
        if not self._loosely:
            return name in self._names
        form = loose_form(self._key, name)
        return form in self._names or form.startswith(self._starts)


def loose_form(key: str, name: str) -> str:
    """The name without its case, its domain, and the zeros that pad a host's number."""
    if key == "users":
        name = name.rpartition("\\")[2].partition("@")[0] or name
    elif key == "nodes":
        name = re.sub(r"(?<![0-9])0+(?=[0-9])", "", _without_domain(name))
    return name.casefold()


def validate_name(key: str, name: str) -> None:
    """Raises ValueError for text that cannot be one name, and so would fit no job."""
    shown = f"{key}: {name[:60]!r}"
    if key == "partitions" and re.fullmatch(r"[^*]+\*", name):
        raise ValueError(f"{shown} is not one name: leave out sinfo's mark of the default; there are no wildcards")
    # `[ana ben]` is one name to YAML, and would exempt neither.
    if not re.fullmatch(r"[^\s,;*]+", name) or not name.isprintable():
        raise ValueError(f"{shown} is not one name: list exact names with commas, as in [ana, ben]")
    if key != "reservations" and re.search(r'[?\[\]|<>"\u2018\u2019\u201c\u201d]', name):
        raise ValueError(f"{shown} is not one name: there are no wildcards or ranges, and YAML's quotes are ' and \"")
    if key == "users" and (name == "all" or re.match(r"[@%~!-]|.*[():]", name)):
        raise ValueError(f"{shown} is not one user's name: groups and exclusions cannot be used")


def _without_domain(host: str) -> str:
    return host if re.fullmatch(r"[0-9.]+", host) else short_host(host)
