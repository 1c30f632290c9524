"""Which jobs a rule covers. Where a fact is unknown or only partly fits, `match` fails and `exempt` applies."""

from collections.abc import Mapping
from datetime import date
from math import inf

from msgspec.structs import replace

from jobwarden.model.job import Job
from jobwarden.model.job_ids import split_job_id
from jobwarden.model.rule import Exemption, Rule, Selector

Models = Mapping[tuple[str, str], str]  # what the agents call each GPU, by node and index


def matches(rule: Rule, job: Job, models: Models | None = None) -> bool:
    return fits(rule.match, job, models)


def exemption_for(rule: Rule, job: Job, today: date, models: Models | None = None) -> Exemption | None:
    for exemption in rule.exempt:
        if (exemption.until is None or today <= exemption.until) and fits(exemption, job, models):
            return exemption
    return None


def may_be_exempt(rule: Rule, job: Job, today: date, models: Models | None = None) -> bool:
    """Whether the job would be exempt if its owner, whose name is not known, were one of the listed users."""
    users = (user for exemption in rule.exempt for user in exemption.users)
    return job.owner_unknown and any(exemption_for(rule, replace(job, user=user), today, models) for user in users)


def models_of(job: Job, models: Models | None) -> list[str] | None:
    """Each GPU's model. None unless all are known."""
    found = [(models or {}).get((held.node, index), "") for held in job.nodes for index in held.gpus]
    return found if all(found) and not job.unlisted_gpus else None


def names_of(job: Job, key: str) -> list[str]:
    """The job's names under any of a selector's keys but `gpu_models`."""
    if key == "names":
        return [job.name]
    if key == "nodes":
        return [held.node for held in job.nodes]
    if key == "partitions":
        return job.partition.split(",")
    return [{"users": job.user, "accounts": job.account, "qos": job.qos, "reservations": job.reservation}[key]]


def fits(selector: Selector, job: Job, models: Models | None = None) -> bool:
    """GPUs of an unknown model do not keep a job out; `decide` does not judge it until they are known."""
    enough = any if selector.loose else all
    for key, listed in selector.name_sets.items():
        if key == "names" and _array_name(job) in listed:
            continue
        names = models_of(job, models) if key == "gpu_models" else names_of(job, key)
        if names is not None and not (enough(name in listed for name in names) and (names or key == "nodes")):
            return False
    if selector.max_time_limit and not (job.time_limit and job.time_limit <= selector.max_time_limit):
        return False
    if (selector.min_gpus or selector.max_gpus is not None) and not _gpu_count_fits(selector, job):
        return False
    if selector.jobs and not _id_is_listed(selector, job):
        return False
    return selector.interactive in (None, job.interactive) or (selector.loose and job.interactive is None)


def _array_name(job: Job) -> str:
    """LSF calls the element 7302[4] of the array `serve` `serve[4]`."""
    _, bracket, index = job.jobid.partition("[")
    return job.name.removesuffix(bracket + index)


def _gpu_count_fits(selector: Selector, job: Job) -> bool:
    """A job whose GPUs the scheduler does not all name holds at least one, and may hold any number."""
    least: float = max(job.gpu_count, job.unlisted_gpus)
    most = inf if job.unlisted_gpus else least
    if selector.loose:
        least, most = most, least
    return least >= (selector.min_gpus or 0) and (selector.max_gpus is None or most <= selector.max_gpus)


def _id_is_listed(selector: Selector, job: Job) -> bool:
    ids = map(split_job_id, (job.jobid, job.raw_id) if selector.loose else (job.jobid,))
    return any(listed.include(part) for number, part in ids for listed in selector.job_ids.get(number, ()))
