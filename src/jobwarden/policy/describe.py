"""Rules in plain words."""

from collections.abc import Iterable

from jobwarden.model.rule import NAME_KEYS, Rule, Selector, threshold_text
from jobwarden.model.rule_metrics import GPU_POWER, RULE_METRICS
from jobwarden.model.text import counted
from jobwarden.model.units import format_duration
from jobwarden.policy.context import Policy

_KEYS = {"names": "jobs named", "gpu_models": "GPU models"}
_GPUS = {"all": "every GPU", "any": "any one GPU", "mean": "the average of the GPUs"}


def describe_test(rule: Rule) -> str:
    """The breach, as a clause that an owner can read."""
    subject = RULE_METRICS[rule.metric].breach.format(gpus=_GPUS[rule.gpus], below=threshold_text(rule.as_json()))
    text = f"{subject} for {rule.over}" + (f", not counting the first {rule.grace}" if rule.grace else "")
    if rule.only_if:
        text = f"{text}, and has never been used" if rule.gpus == "any" else f"no GPU has been used yet and {text}"
    if rule.unless_gpu_memory_above:
        text += f", unless over {rule.unless_gpu_memory_above} of a GPU's memory is in use"
    return text + (", unless the job has the default amount" if rule.unless_default_memory else "")


def describe(rule: Rule, policy: Policy) -> list[str]:
    lines = [f"Warns the owner when {describe_test(rule)}.", f"Covers {_selection(rule.match) or 'all jobs'}."]
    if policy.cancels(rule):
        limits = [f", only in the hours {rule.cancel_hours}"] if rule.cancel_hours else []
        limits += [", only while jobs wait for GPUs in its partition"] if rule.cancel_only_if_waiting else []
        lines.append(f"Cancels the job if that goes on for another {rule.cancel_after}{''.join(limits)}.")
        if rule.action == "requeue_hold":
            lines.append("Requeues and holds the job instead, if it can be requeued.")
        if rule.max_signal_wait:
            lines.append(f"A job that asks for a signal gets it first, and up to {rule.max_signal_wait} to save.")
        if not rule.on_gpus:
            lines.append("Only warns a job that holds a GPU, and spares one that waits for I/O.")
        if rule.remind_before:
            lines.append(f"Reminds the owner {rule.remind_before} before the deadline.")
        if rule.hold_array_after:
            lines.append(f"Holds an array's pending tasks once {rule.hold_array_after} of its tasks are cancelled.")
    else:
        lines.append("Never cancels" + (" in this mode." if rule.cancel_after else "."))
    if rule.max_extension:
        lines.append(f"An owner may add up to {rule.max_extension} to a run.")
    for exemption in rule.exempt:
        until = f" through {exemption.until}" if exemption.until else ""
        reason = f" ({exemption.reason})" if exemption.reason else ""
        lines.append(f"Exempts {_selection(exemption) or 'all jobs'}{until}{reason}.")
    lines += _unknown_when(rule, policy)
    if policy.rehearses(rule):
        lines.append("The mode is observe: all of this is only recorded.")
    return lines


def _unknown_when(rule: Rule, policy: Policy) -> list[str]:
    if rule.metric == GPU_POWER.name:
        limited = f", or whose limit is {rule.below} or less" if rule.in_watts else ""
        return [
            f"Cannot judge a MIG slice, a shared GPU, an MI250, or a card that has no energy counter{limited}.",
            "Counts a gap in data as time at the power limit.",
        ]
    gap = format_duration(rule.below * rule.over)
    lines = [f"Tolerates a gap in data of under {gap} a window on a fully idle job; with more, it is unknown."]
    if rule.below * rule.over < policy.interval:
        lines.append(f"That gap is less than one cycle ({format_duration(policy.interval)}).")
    if rule.sampled:
        lines.append("Cannot judge a MIG slice, or a GPU without profiling counters, such as an A100.")
        lines.append("Believes a low figure only if the GPU's use is low too, or its power and memory activity are.")
    return lines


def blanket_exemptions(rules: Iterable[Rule]) -> list[str]:
    """A warning for each exemption with no selector, which a stray dash in YAML is enough to make."""
    return [
        f"Rule {rule.name} has an exemption with no selector: it exempts every job, so the rule warns and cancels"
        + (f" nothing through {exemption.until}." if exemption.until else " nothing.")
        for rule in rules
        for exemption in rule.exempt
        if exemption.fits_all
    ]


def _selection(selector: Selector) -> str:
    listed = {_KEYS.get(key, key): getattr(selector, key) for key in (*NAME_KEYS, "jobs")}
    terms = [f"{key} {', '.join(sorted(names))}" for key, names in listed.items() if names]
    if selector.interactive is not None:
        terms.append("interactive jobs" if selector.interactive else "batch jobs")
    sizes = []
    if selector.min_gpus:
        sizes.append(f"at least {counted(selector.min_gpus, 'GPU')}")
    if selector.max_gpus is not None:
        sizes.append(f"at most {counted(selector.max_gpus, 'GPU')}" if selector.max_gpus else "no GPU")
    if selector.max_time_limit:
        sizes.append(f"a time limit of at most {selector.max_time_limit}")
    named = " and ".join(terms)
    return f"{named or 'jobs'} with {' and '.join(sizes)}" if sizes else named
