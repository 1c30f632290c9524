"""What the cycles saw of a run's time, which the recorder needs and the scheduler does not keep."""

from msgspec import Struct
from msgspec.structs import replace

from jobwarden.model.job import Job, State

MOST_SUSPENSIONS = 50


class Suspension(Struct, frozen=True, array_like=True, gc=False):
    """A span, in Unix seconds, in which the job was suspended for some or all of the time."""

    since: float
    until: float | None = None  # None while it lasts
    elapsed: float = 0.0  # the run time at `until`


class Progress(Struct, omit_defaults=True, gc=False):
    elapsed: float | None = None  # these two are newer than the stored job's, which is saved only when it changes
    cpu_seconds: float | None = None
    suspensions: tuple[Suspension, ...] = ()
    sharers: tuple[tuple[str, str, int], ...] = ()  # for each shared GPU: its node, its index and the most jobs on it
    gone_by: float | None = None  # the latest that the run can have ended, if it left the queue with no word of that

    def note(self, job: Job, before: Job | None, seen_before: float, wall: float) -> None:
        """`before` is the job as it was at `seen_before`; None for a new run."""
        self.elapsed, self.cpu_seconds, self.gone_by = job.elapsed, job.cpu_seconds, None
        suspended, last = job.state is State.SUSPENDED, self.suspensions[-1] if self.suspensions else None
        if not (suspended or job.last_suspend != (before and before.last_suspend) or (last and last.until is None)):
            return
        earlier, since = self.suspensions, seen_before if before else job.started
        if last and (last.until is None or last.until >= since):
            earlier, since = earlier[:-1], last.since
        if len(earlier) >= MOST_SUSPENSIONS:
            earlier = (replace(earlier[1], since=earlier[0].since), *earlier[2:])
        self.suspensions = (*earlier, Suspension(since, None if suspended else job.ended or wall, job.elapsed))

    def job_at(self, job: Job, wall: float) -> Job:
        """The job as `fold` needs it for a reading taken at that time."""
        last = next((each for each in reversed(self.suspensions) if each.since < wall), None)
        if last is None:
            return replace(job, state=State.RUNNING, elapsed=max(wall - job.started, 0), last_suspend=None)
        if last.until is None or wall < last.until:
            return replace(job, state=State.SUSPENDED)
        return replace(job, state=State.RUNNING, elapsed=last.elapsed + wall - last.until, last_suspend=last.until)

    def clock_time(self, job: Job, age: float) -> float:
        """When the job had run for `age` seconds, in Unix seconds."""
        last = next((each for each in reversed(self.suspensions) if each.until and each.elapsed <= age), None)
        return last.until + age - last.elapsed if last and last.until else job.started + age
