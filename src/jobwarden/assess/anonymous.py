"""Takes the names out of an assessment. Job ids go too, since sacct would turn them back into names."""

from collections import defaultdict

from jobwarden.assess.policies import advise
from jobwarden.assess.record import Assessment


def anonymise(found: Assessment, *, own_rules: bool) -> None:
    numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def alias(kind: str, name: str) -> str:
        return name and f"{kind} {numbers[kind].setdefault(name, len(numbers[kind]) + 1)}"

    found.cluster = None
    for kind, groups in {"user": found.users, "account": found.accounts, "partition": found.partitions}.items():
        for group in groups:
            group.name = alias(kind, group.name)
    for job in found.worst_jobs:
        job.name, job.user = alias("job", job.name), alias("user", job.user)
        job.account, job.partition = alias("account", job.account), alias("partition", job.partition)
    # Rules that apply together share their fates.
    for fate in {id(fate): fate for outcome in found.policies for fate in outcome.jobs}.values():
        fate.jobid, fate.user = alias("job", fate.jobid), alias("user", fate.user)
    selectors = [outcome.rule.pop(key, None) for outcome in found.policies for key in ("match", "exempt")]
    found.suggestion = advise(found.policies, own=own_rules)
    if any(selectors):
        found.suggestion.reasons.append("The rules' `match` and `exempt` hold names, and are not shown: keep yours.")
