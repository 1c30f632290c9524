"""Which jobs a rule covers. Where a fact is unknown or only partly fits, `match` fails and `exempt` applies."""

from datetime import date

from msgspec.structs import replace

from jobwarden.model.job import Job
from jobwarden.model.job_ids import split_job_id
from jobwarden.model.rule import Exemption, Rule, Selector


def matches(rule: Rule, job: Job) -> bool:
    return fits(rule.match, job)


def exemption_for(rule: Rule, job: Job, today: date) -> Exemption | None:
    for exemption in rule.exempt:
        if (exemption.until is None or today <= exemption.until) and fits(exemption, job):
            return exemption
    return None


def may_be_exempt(rule: Rule, job: Job, today: date) -> bool:
    """Whether the job would be exempt if its owner, whose name is not known, were one of the listed users."""
    users = (user for exemption in rule.exempt for user in exemption.users)
    return job.owner_unknown and any(exemption_for(rule, replace(job, user=user), today) for user in users)


def names_of(job: Job, key: str) -> list[str]:
    """The job's names under one of a selector's keys."""
    if key == "nodes":
        return [held.node for held in job.nodes]
    if key == "partitions":
        return job.partition.split(",")
    return [{"users": job.user, "accounts": job.account, "qos": job.qos, "reservations": job.reservation}[key]]


def fits(selector: Selector, job: Job) -> bool:
    enough = any if selector.loose else all
    for key, listed in selector.name_sets.items():
        if not enough(name in listed for name in names_of(job, key)):
            return False
    if selector.jobs and not _id_is_listed(selector, job):
        return False
    return selector.interactive in (None, job.interactive) or (selector.loose and job.interactive is None)


def _id_is_listed(selector: Selector, job: Job) -> bool:
    ids = map(split_job_id, (job.jobid, job.raw_id) if selector.loose else (job.jobid,))
    return any(listed.include(part) for number, part in ids for listed in selector.job_ids.get(number, ()))
