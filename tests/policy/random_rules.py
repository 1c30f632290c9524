"""A simulated site's rules, and which jobs they may end. Nothing here uses the policy."""

from datetime import datetime, timedelta

from jobwarden.model.metrics import Signal
from jobwarden.model.units import GIB, HOUR

CLOSED_FOR = 20 * 60  # the part of the day that `cancel_hours` leaves out
START = datetime.fromtimestamp(1_800_000_000)
H100, A100, SESSION = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB", "sys/dashboard/sys/jupyter"

# Each threshold is what the stand-in's GPU shows at a load of 10%.
USE = {"metric": "gpu_utilization", "below": "10%"}
POWER_AND_SM = [
    {"metric": "gpu_power", "below": "133W"},
    {"metric": "gpu_power", "below": "19%"},
    {"metric": "gpu_sm_activity", "below": "10%"},
    {"metric": "gpu_sm_activity", "below": "10%"},
]
NO_POWER, NO_SM = {Signal.GPU_POWER_USED, Signal.GPU_POWER_OBSERVED}, {Signal.GPU_SM_ACTIVE, Signal.GPU_PROFILED}
NO_MEMORY_ACTIVITY = {Signal.GPU_MEMORY_BUSY, Signal.GPU_MEMORY_OBSERVED}

# Each selector, and what it means. A plain job with GPUs fits every match and no exemption.
MATCHES = [
    ({"partitions": ["gpu"]}, lambda fake: fake.job.partition == "gpu"),
    ({"partitions": ["g?u*"], "max_gpus": 3}, lambda fake: fake.job.partition == "gpu" and fake.job.gpu_count < 4),
    ({"gpu_models": ["H100"]}, lambda fake: fake.model == H100),
    ({"max_time_limit": "1d"}, lambda fake: fake.job.time_limit is not None),
]
EXEMPTIONS = [
    ({"users": ["user0"]}, lambda fake: fake.job.user == "user0"),
    ({"qos": ["urg*"]}, lambda fake: fake.job.qos == "urgent"),
    ({"min_gpus": 4}, lambda fake: fake.job.gpu_count == 4),
    ({"gpu_models": ["A10", "a100"]}, lambda fake: fake.model == A100),
    (
        {"names": ["sys/dashboard/*"], "max_time_limit": "8h"},
        lambda fake: fake.job.name == SESSION and fake.job.time_limit == 8 * HOUR,
    ),
]


def random_rules(rng):
    """One or two for GPUs, and perhaps one for CPUs."""
    tests = [USE, *POWER_AND_SM] if rng.random() < 0.4 else [USE]
    rules = [_random_rule(rng, name, rng.choice(tests)) for name in ["one", "two"][: rng.choice([1, 1, 2])]]
    return rules + ([_random_rule(rng, "cpu", USE | {"metric": "cpu_utilization"})] if rng.random() < 0.35 else [])


def _random_rule(rng, name, test):
    closes, minutes = START + timedelta(minutes=rng.randint(20, 90)), rng.choice([2, 5, 20])
    rule = {"name": name, **test, "over": rng.choice(["10m", "15m"])}
    rule["cancel_after"] = f"{minutes}m"
    optional = {
        "grace": "200s",
        "max_extension": "10m",
        "remind_before": f"{rng.randint(1, minutes - 1)}m",
        "action": "requeue_hold",
        "max_signal_wait": rng.choice(["0s", "2m"]),
        "cancel_hours": f"{closes + timedelta(seconds=CLOSED_FOR):%H:%M}-{closes:%H:%M}",
        "hold_array_after": 2,
        "match": rng.choice(MATCHES)[0],
        "exempt": [selector for selector, _ in rng.sample(EXEMPTIONS, 3)],
    }
    if name != "cpu":
        rule["gpus"], optional["cancel_only_if_waiting"] = rng.choice(["all", "any", "mean"]), True
    if test == USE:
        optional |= {"only_if": "never_used", "unless_gpu_memory_above": "60%"}
    rule |= {key: value for key, value in optional.items() if rng.random() < 0.25}
    return rule | ({"mode": rng.choice(["warn", "observe"])} if rng.random() < 0.08 else {})


def has_signal(metric, fake):
    if metric == "gpu_power":
        return not (fake.sliced or fake.shared or fake.lacks & NO_POWER)
    if metric == "gpu_sm_activity":
        unconfirmed = fake.spins and (fake.shared or fake.lacks)
        return not (fake.sliced or fake.lacks & NO_SM or unconfirmed)
    return True


def may_end(rule, fake):
    """`rule` is as the file has it."""
    return not (
        "mode" in rule
        or (rule["name"] != "cpu") != bool(fake.job.gpu_count)
        or ("unless_gpu_memory_above" in rule and fake.gpu_memory > 48 * GIB)
        or any(selector == rule.get("match") and not fits(fake) for selector, fits in MATCHES)
        or any(selector in rule.get("exempt", ()) and fits(fake) for selector, fits in EXEMPTIONS)
    )
