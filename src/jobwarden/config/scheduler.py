"""The `scheduler:` section of both files."""

from jobwarden.model.schedulers import SchedulerKind
from jobwarden.model.settings import Duration, Section


class SchedulerConfig(Section, frozen=True, kw_only=True):
    kind: SchedulerKind | None = None  # by default, whichever is installed
    cluster: str | None = None  # by default, what the scheduler calls it
    timeout: Duration = Duration(30)
