"""The checks' results, and the settings that they justify."""

from typing import Literal

from msgspec import Struct

from jobwarden.model.rule_metrics import GPU_POWER, GPU_SM_ACTIVITY
from jobwarden.probes.gpus import Device

DRIVER, POWER, SM_ACTIVITY = "driver", "power", "SM activity"
_RULE_METRICS = {POWER: GPU_POWER.name, SM_ACTIVITY: GPU_SM_ACTIVITY.name}
_TRUSTED_HARDWARE = {"MIG": "mig", "AMD": "amd"}  # by the start of a UUID


class CheckResult(Struct, frozen=True):
    name: str
    status: Literal["pass", "fail", "skip"]  # skip: the check could not be made
    detail: str


class Verification(Struct, frozen=True, kw_only=True):
    gpu: str | None  # the UUID
    model: str | None
    checks: list[CheckResult]
    justifies: list[str]  # settings of the evaluator's file

    @property
    def exit_code(self) -> int:
        return 1 if any(check.status == "fail" for check in self.checks) else 0 if self.justifies else 3


def verification(device: Device | None, checks: list[CheckResult]) -> Verification:
    passed = {check.name for check in checks if check.status == "pass"}
    settings = []
    if device and not any(map(_bars_enforcing, checks)):
        settings.append("mode: enforce")
        if hardware := _TRUSTED_HARDWARE.get(device.uuid.partition("-")[0]):
            settings.append(f"trusted_hardware: [{hardware}]")
        settings += [f"metric: {metric}" for name, metric in _RULE_METRICS.items() if name in passed]
    gpu, model = (device.uuid, device.model) if device else (None, None)
    return Verification(gpu=gpu, model=model, checks=checks, justifies=settings)


def _bars_enforcing(check: CheckResult) -> bool:
    """Power and SM activity matter only to the rules on them. A job may see less of the driver than the agent."""
    if check.name in _RULE_METRICS or (check.name, check.status) == (DRIVER, "skip"):
        return False
    return check.status != "pass"
