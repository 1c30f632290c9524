"""How a name in a selector is compared with the scheduler's: strictly for `match`, and loosely for `exempt`."""

import re
from collections.abc import Iterable
from fnmatch import translate

from jobwarden.model.hosts import short_host

FREE_TEXT = ("names", "gpu_models")  # the keys whose names may hold any character


class NameSet:
    """The names under one key of a selector. `*` stands for any text, and `?` for one character."""

    def __init__(self, key: str, names: Iterable[str], *, loosely: bool) -> None:
        self._key, self._loosely = key, loosely
        written = set(names)
        patterns = set(filter(has_wildcard, written))
        self._pattern = _compile(key, written if key == "gpu_models" else patterns, loosely=loosely)
        self._names = {loose_form(key, name) if loosely else name for name in written - patterns}
        if key == "nodes":  # LSF's hosts are known here without their domain, as most of Slurm's are
            self._names |= set(map(_without_domain, self._names))
        # sacct cuts a long name short, and marks that with a plus.
        self._starts = tuple(name[:-1] for name in self._names if loosely and len(name) > 1 and name.endswith("+"))

    def __contains__(self, name: str) -> bool:
        form = loose_form(self._key, name) if self._loosely else name
        if form in self._names or form.startswith(self._starts):
            return True
        return bool(name and self._pattern and (self._pattern.match(name) or self._pattern.match(form)))


def has_wildcard(name: str) -> bool:
    return "*" in name or "?" in name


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
    if key in FREE_TEXT:
        if not name.strip() or not name.isprintable():
            raise ValueError(f"{shown} is not a name")
        return
    # `[ana ben]` is one name to YAML, and would exempt neither.
    if not re.fullmatch(r"[^\s,;]+", name) or not name.isprintable():
        raise ValueError(f"{shown} is not one name: list names with commas, as in [ana, ben]")
    if key != "reservations" and re.search(r'[\[\]|<>"\u2018\u2019\u201c\u201d]', name):
        raise ValueError(f"{shown} is not one name: the only wildcards are * and ?, and YAML's quotes are ' and \"")
    if key == "users" and (name == "all" or re.match(r"[@%~!-]|.*[():]", name)):
        raise ValueError(f"{shown} is not one user's name: groups and exclusions cannot be used")


def _compile(key: str, patterns: set[str], *, loosely: bool) -> re.Pattern[str] | None:
    shorter = {
        loose_form(key, each) if loosely else _without_domain(each) if key == "nodes" else each for each in patterns
    }
    forms = patterns | {each for each in shorter if each.strip("*?")}  # `*@example.org` must not become `*`
    choices = [translate(each.replace("[", "[[]")) for each in sorted(forms)]
    if key == "gpu_models":  # whole words of the driver's name are enough: A10 fits "NVIDIA A10", and no A100
        choices += [rf".*\b{re.escape(each)}\b" for each in patterns if not has_wildcard(each)]
    return re.compile("|".join(choices), re.IGNORECASE if loosely or key == "gpu_models" else 0) if choices else None


def _without_domain(host: str) -> str:
    return host if re.fullmatch(r"[0-9.]+", host) else short_host(host)
