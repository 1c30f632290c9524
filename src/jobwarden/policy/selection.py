"""Which jobs a rule covers. Where a fact is unknown or only partly fits, the job gets the benefit."""

from datetime import date

from jobwarden.model.job import Job
from jobwarden.model.rule import Exemption, Rule, Selector


def matches(rule: Rule, job: Job) -> bool:
    return _fits(rule.match, job, loosely=False)


def exemption_for(rule: Rule, job: Job, today: date) -> Exemption | None:
    for exemption in rule.exempt:
        if (exemption.until is None or today <= exemption.until) and _fits(exemption, job, loosely=True):
            return exemption
    return None


def _fits(selector: Selector, job: Job, *, loosely: bool) -> bool:
    if (
        (selector.users and job.user not in selector.users)
        or (selector.accounts and not _named(job.account, selector.accounts, loosely))
        or (selector.partitions and job.partition not in selector.partitions)
        or (selector.qos and not _named(job.qos, selector.qos, loosely))
        or (selector.reservations and job.reservation not in selector.reservations)
    ):
        return False
    if selector.jobs and not selector.jobs & {job.jobid, job.array, job.raw_id if loosely else None}:
        return False
    if selector.interactive not in (None, job.interactive) and not (loosely and job.interactive is None):
        return False
    if not selector.nodes:
        return True
    listed = (any(held.node in hostlist.hosts for hostlist in selector.nodes) for held in job.nodes)
    return any(listed) if loosely else all(listed)


def _named(name: str, names: frozenset[str], loosely: bool) -> bool:
    """Slurm takes an account or QOS in any case, and shows it in lower case."""
    return name in names or (loosely and name.lower() in map(str.lower, names))
