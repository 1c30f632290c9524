"""What is wrong with rules on this cluster, although their file is valid."""

from collections.abc import Sequence

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.model.errors import UsageError
from jobwarden.model.names import loose_form
from jobwarden.model.rule import Exemption, Rule
from jobwarden.model.schedulers import SCHEDULERS
from jobwarden.policy.describe import blanket_exemptions
from jobwarden.system.users import is_user


def require_usable(rules: Sequence[Rule], kind: str | None) -> None:
    if kind is None:
        return
    for rule in rules:
        if rule.unless_default_memory and not SCHEDULERS[kind].tells_default_memory:
            raise UsageError(
                f"rule {rule.name}: {SCHEDULERS[kind].title} does not tell whether a job asked for its memory, so"
                " `unless_default_memory` would spare no job"
            )
        if not SCHEDULERS[kind].has_reservations and any(exemption.reservations for exemption in rule.exempt):
            raise UsageError(
                f"rule {rule.name}: a job's reservation is not known on {SCHEDULERS[kind].title}, so `reservations`"
                " would exempt no job; name its users, queues or hosts"
            )


def require_own_series(config: EvaluatorConfig) -> None:
    if config.mode == "enforce" and (exporter := _other_exporter(config)):
        raise UsageError(
            f"`mode: enforce` cannot go with `exporter: {exporter}`, whose series do not prove which GPUs a job holds."
            " Run jobwarden's agents, and take `telemetry.prometheus.exporter` out"
        )


def config_warnings(config: EvaluatorConfig) -> list[str]:
    """For `check` and the evaluator's log."""
    warnings = rule_warnings(config.rules)
    if exporter := _other_exporter(config):
        warnings.append(
            f"`exporter: {exporter}` is for `replay` and `assess`. The evaluator judges only jobs that its agents see."
        )
    return warnings


def _other_exporter(config: EvaluatorConfig) -> str | None:
    return config.telemetry.prometheus.other_exporter if config.telemetry.prometheus else None


def _open_to_all(exemption: Exemption) -> bool:
    return bool(exemption.names) and not (exemption.max_time_limit or exemption.users or exemption.accounts)


def rule_warnings(rules: Sequence[Rule]) -> list[str]:
    addresses = {name for rule in rules for exemption in rule.exempt for name in exemption.users if "@" in name}
    by_name = [
        f"Rule {rule.name} exempts jobs by name with no `max_time_limit`. Owners choose the names of their jobs."
        for rule in rules
        if any(_open_to_all(exemption) for exemption in rule.exempt)
    ]
    return (
        blanket_exemptions(rules)
        + by_name
        + [
            f"{name} may exempt nobody: this host has no user {loose_form('users', name)}. Write the login name."
            for name in sorted(addresses)
            if not is_user(name) and not is_user(loose_form("users", name))
        ]
    )
