"""What `jobwarden doctor` says of the names in the rules' selectors."""

from collections.abc import Iterator, Sequence
from functools import cache

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.model.check import Check
from jobwarden.model.job import Job
from jobwarden.model.names import FREE_TEXT, NameSet, has_wildcard, loose_form
from jobwarden.model.rule import Selector
from jobwarden.model.text import listed
from jobwarden.policy.describe import blanket_exemptions
from jobwarden.policy.selection import names_of
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.connect import adapter_for
from jobwarden.system.users import is_user

_NAME = "selectors"


def selector_checks(config: EvaluatorConfig, kind: str, jobs: Sequence[Job]) -> Iterator[Check]:
    for warning in blanket_exemptions(config.rules):
        yield Check(_NAME, "warn", warning.rstrip("."), "give it a selector, unless that is meant")
    selectors = [
        (f"`{'exempt' if selector.loose else 'match'}` of rule {rule.name}", selector)
        for rule in config.rules
        for selector in (rule.match, *rule.exempt)
    ]
    for key in dict.fromkeys(key for _, selector in selectors for key in selector.name_sets if key not in FREE_TEXT):
        using = [(place, selector) for place, selector in selectors if key in selector.name_sets]
        try:
            problems = list(_problems(key, using, kind, jobs, config.scheduler.timeout))
        except SchedulerError as error:
            problems = [Check(_NAME, "warn", f"cannot list the {key}: {error}", "check those names yourself")]
        yield from problems or [Check(_NAME, "ok", f"the {key} that the rules name are known")]


def _problems(
    key: str, selectors: list[tuple[str, Selector]], kind: str, jobs: Sequence[Job], timeout: float
) -> Iterator[Check]:
    in_use = {name for job in jobs for name in names_of(job, key) if name}
    if key == "users":  # a directory may not let its users be listed, so each is asked for
        written = {name for _, selector in selectors for name in selector.users}
        complete: set[str] | None = set(filter(is_user, written | {loose_form(key, name) for name in written}))
    else:
        complete = adapter_for(kind).known_names(key, timeout)
    known = in_use | (complete or set())
    parents = cache(adapter_for(kind).sub_accounts)
    for place, selector in selectors:
        if unknown := _unknown(key, selector, known):
            among = f"no known {key}" if complete is not None else f"none of the {key} of the jobs in the queue"
            yield Check(
                _NAME, "warn", f"{listed(unknown)} in {place} fits {among}", "write each as the scheduler shows it"
            )
        if key == "partitions" and not selector.loose:
            yield from _default_marks(place, selector, known)
        if key == "accounts":
            names = selector.name_sets[key]
            if left_out := {child for child, parent in parents(timeout) if parent in names and child not in names}:
                detail = f"{place} does not cover the sub-accounts {listed(sorted(left_out))}"
                yield Check(_NAME, "warn", detail, "list them too, if they are meant")


def _default_marks(place: str, selector: Selector, known: set[str]) -> Iterator[Check]:
    """sinfo puts a star after the default partition. Pasted into a rule, that is a wildcard."""
    for name in sorted(name for name in selector.partitions if name.endswith("*") and name[:-1] in known):
        if others := sorted(each for each in known if each.startswith(name[:-1]) and each != name[:-1]):
            detail = f"{name} in {place} also covers {listed(others)}"
            yield Check(_NAME, "warn", detail, "list the partitions that are meant, without the star")


def _unknown(key: str, selector: Selector, known: set[str]) -> list[str]:
    """The names that fit nothing, each with the known name that it resembles."""
    alike = {loose_form(key, name): name for name in sorted(known)}
    unknown = []
    for name in sorted(selector.listed(key) - known):
        if key == "users" and has_wildcard(name):
            continue  # they cannot be listed
        near = alike.get(loose_form(key, name))
        candidates = known if name.endswith("+") or has_wildcard(name) else [near] if near else []
        if not any(map(NameSet(key, [name], loosely=selector.loose).__contains__, candidates)):
            unknown.append(f"{name} (not {near}?)" if near else name)
    return unknown
