"""Job ids in a selector, as squeue, sacct and bjobs print them."""

import re
from typing import NamedTuple

_NUMBER = r"[0-9]{1,20}"
_RANGE = rf"({_NUMBER})(?:-({_NUMBER})(?::({_NUMBER}))?)?"
_LIMIT = rf"(?:%{_NUMBER})?"  # how many tasks may run at once
_STEP = r"(?:\.(?:batch|extern|interactive|[0-9]+|(?:ba|ex|in)?[a-z]*\+)(?:\+[0-9]+)?)?"  # sacct cuts one short with +
_IDS = re.compile(
    rf"(?P<job>{_NUMBER})"
    rf"(?:[_+](?P<one>{_NUMBER})|[_+]?\[(?P<list>{_RANGE}(?:, ?{_RANGE})*){_LIMIT}\]{_LIMIT})?{_STEP}"
)


class JobIds(NamedTuple):
    job: int  # of a job, an array or a heterogeneous job
    parts: tuple[range, ...]  # the tasks or components; none stands for all

    def include(self, part: int | None) -> bool:
        return not self.parts or any((part or 0) in span for span in self.parts)


def parse_job_ids(text: str) -> JobIds:
    """Parses one id or range of ids. A step's id gives its job."""
    if match := _IDS.fullmatch(text):
        spans = re.findall(_RANGE, match["one"] or match["list"] or "")
        parts = tuple(range(int(low), int(high or low) + 1, int(step or 1) or 1) for low, high, step in spans)
        if all(parts):
            return JobIds(int(match["job"]), parts)
    raise ValueError(
        f"{text[:60]!r} is not a job id: write ids in full and with commas between them,"
        " as in [123, 124_4, '125_[1-5]', 126+1, '7302[1-5]']"
    )


def job_of_step(text: str) -> str | None:
    """One job's id without its step, as in `Job.jobid`. None if the text is no such id."""
    match = re.fullmatch(rf"({_NUMBER}(?:[_+]{_NUMBER}|\[{_NUMBER}\])?){_STEP}", text)
    return match[1] if match else None


def split_job_id(jobid: str) -> tuple[int | None, int | None]:
    """The job's number and the task's or component's, in `Job.jobid`."""
    match = re.match(r"([0-9]+)(?:[_+[]([0-9]+))?", jobid)
    return (int(match[1]), int(match[2]) if match[2] else None) if match else (None, None)
