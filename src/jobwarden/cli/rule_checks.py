"""What is wrong with rules on this cluster, although their file is valid."""

from collections.abc import Sequence

from jobwarden.model.errors import UsageError
from jobwarden.model.names import loose_form
from jobwarden.model.rule import Rule
from jobwarden.model.schedulers import SCHEDULERS
from jobwarden.policy.describe import blanket_exemptions
from jobwarden.system.users import is_user


def require_usable(rules: Sequence[Rule], kind: str | None) -> None:
    if kind is None or SCHEDULERS[kind].has_reservations:
        return
    for rule in rules:
        if any(exemption.reservations for exemption in rule.exempt):
            raise UsageError(
                f"rule {rule.name}: a job's reservation is not known on {SCHEDULERS[kind].title}, so `reservations`"
                " would exempt no job; name its users, queues or hosts"
            )


def rule_warnings(rules: Sequence[Rule]) -> list[str]:
    """For `check` and the evaluator's log."""
    addresses = {name for rule in rules for exemption in rule.exempt for name in exemption.users if "@" in name}
    return blanket_exemptions(rules) + [
        f"{name} may exempt nobody: this host has no user {loose_form('users', name)}. Write the login name."
        for name in sorted(addresses)
        if not is_user(name) and not is_user(loose_form("users", name))
    ]
