"""Commands whose work is started by a daemon or on another host, and so cannot be measured from here."""

import os
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from jobwarden.model.report import NodeReport, Report
from jobwarden.model.schedulers import SCHEDULERS
from jobwarden.probes.proc import read_text
from jobwarden.schedulers.connect import adapter_for

_OTHERS = ("ssh", "pdsh", "clush", "docker", "kubectl")
_NOTABLE, _MOST = 0.1, 0.5  # of the run time


class LauncherWatch:
    def __init__(self, program: str) -> None:
        self._names = {*_OTHERS, *(name for kind in SCHEDULERS for name in adapter_for(kind).inside.launchers)}
        self._seconds = defaultdict[str, float](float)
        if (name := os.path.basename(program)) in self._names:
            self._seconds[name] = float("inf")

    def note(self, seconds: float, pids: Iterable[int]) -> bool:
        """True if a launcher is among the processes."""
        found = self._names & {read_text(f"/proc/{pid}/comm").strip() for pid in pids}
        for name in found:
            self._seconds[name] += seconds
        return bool(found)

    def correct(self, report: Report) -> Report:
        """Takes back what the report would say of work that it could not see."""
        seconds, name = sum(self._seconds.values()), max(self._seconds, key=self._seconds.__getitem__, default="")
        if not name or seconds < _NOTABLE * report.elapsed:
            return report
        example = "srun" if name == "srun" else f"{name} ..."
        note = (
            f"What `{name}` starts runs outside this command's processes, so it is neither measured nor diagnosed. "
            f"To measure it, put jobwarden inside: `{example} jobwarden run -- PROGRAM`."
        )
        findings = [finding for finding in report.findings if finding.id == "out-of-memory"]
        report = replace(report, findings=findings, diagnosed=False, notes=[note])
        report = replace(report, wasted_cpu_hours=None, wasted_gpu_hours=None, story="", phases=[], idle_since=None)
        return _unknown(report, f"the work ran through {name}") if seconds >= _MOST * report.elapsed else report


def _unknown(report: Report, reason: str) -> Report:
    gaps: list[float | None] = [None] * len(report.nodes[0].timeline)
    seen = report.nodes[0]
    node = NodeReport(node=seen.node, cpus=seen.cpus, unknown=reason, timeline=gaps, memory_timeline=gaps)
    return replace(
        report,
        cpu_utilization=None,
        memory_bytes=None,
        memory_utilization=None,
        gpu_utilization=None,
        gpu_memory_utilization=None,
        unknown=dict.fromkeys(("cpu_utilization", "memory_utilization"), reason),
        nodes=[node],
        gpus=[],
    )
