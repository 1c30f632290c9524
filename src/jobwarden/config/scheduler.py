"""The `scheduler:` section of both files."""

from typing import Literal

from jobwarden.model.settings import Duration, Section


class SchedulerConfig(Section, frozen=True, kw_only=True):
    kind: Literal["slurm", "lsf"] | None = None  # by default, whichever is installed
    cluster: str | None = None  # by default, what the scheduler calls it
    timeout: Duration = Duration(30)
