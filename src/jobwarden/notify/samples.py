"""Made-up contents for each template, so that a broken override is found at start-up."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from jobwarden.model.finding import Finding
from jobwarden.notify.views import Digest, Exempted, GpuView, HangView, Hours, JobView, Recurring, RunView, Summary

_FINDING = Finding("sample", "A title", "Some evidence.", "Some advice.")
_LINK = "https://example.org/job"
_HOURS = Hours(user="ana", jobs=2, gpu_hours=9, used_gpu_hours=1, wasted_gpu_hours=8, cpu_hours=9, wasted_cpu_hours=8)
_RUN = RunView(id="1", name="a", state="COMPLETED", elapsed="1h", gpu_use="1%", cpu_use="1%", link=_LINK, report="a")
SAMPLE_HANG = HangView(
    id="1234",
    name="train",
    since=0,
    lasted="30m",
    evidence="The GPU showed 100% use at only 110 W of 700 W.",
    why="jobwarden why 1234",
    link="",
)


def samples() -> Iterator[tuple[str, dict[str, Any]]]:
    full = [_job(number) for number in range(10, 40)]
    bare = replace(full[0], gpus=[], deadline="", extend="", extension_left="", finding=None, link="")
    for name in ("warn", "cancel", "all_clear", "hold_array", "signal", "requeue_hold"):
        for jobs in (full[:1], [bare], [bare, *full]):
            yield name, {"user": "ana", "jobs": jobs}
    for name in ("hold", "hold_end"):
        yield name, {"detail": "A sentence.", "at": 0.0}
    yield "test", {}
    for hangs in ([SAMPLE_HANG], [replace(SAMPLE_HANG, id=str(number), link=_LINK) for number in range(5)]):
        yield "hang", {"user": "ana", "hangs": hangs}
    yield "report", {"user": "ana", "runs": [replace(_RUN, findings=[_FINDING])], "count": 1}
    yield "report", {"user": "ana", "runs": [_RUN, replace(_RUN, report="")], "count": 99}
    for hours in (_HOURS, Hours()):
        worst, findings = [replace(_RUN, hours=hours)], [Recurring(_FINDING, "1", 2)]
        digest = Digest(since=0, until=1, hours=hours, headline="GPU", worst=worst, examined=2, findings=findings)
        yield "digest", {"user": "ana", "digest": digest}
        yield "summary", {"summary": _summary(hours)}


def _job(number: int) -> JobView:
    return JobView(
        id=f"1234_{number}",
        name="train",
        account="physics",
        partition="gpu",
        rule="idle-gpu",
        rule_text="every GPU is idle",
        measure="GPU use",
        threshold="10%",
        use="0%",
        reminder=number % 2 == 0,
        standing=["low-gpu"] if number % 2 == 0 else [],
        gpus=[GpuView(f"node{number} GPU {index}", f"GPU-{number}-{index}", "0%") for index in range(4)],
        deadline=f"Fri 01 Jan 2027 03:{number}:00 UTC",
        extend=f"jobwarden extend 1234_{number} 1h",
        extension_left="1h",
        explain=f"jobwarden explain 1234_{number}",
        why=f"jobwarden why 1234_{number}",
        array="1234",
        release="scontrol release 1234",
        finding=_FINDING,
        link=_LINK,
    )


def _summary(hours: Hours) -> Summary:
    return Summary(
        since=0,
        until=1,
        hours=hours,
        warned=2,
        cancelled=2,
        freed_gpu_hours=hours.gpu_hours,
        unlimited=1,
        wasters=[hours],
        extensions=[("ana", 1)],
        exemptions=[Exempted("ana", "idle-gpu", "a reason", 1)],
    )
