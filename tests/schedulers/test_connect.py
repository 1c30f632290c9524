import pytest

from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.model.errors import UsageError
from jobwarden.schedulers.connect import connect


def test_picks_the_scheduler_that_is_installed_unless_told(canned, monkeypatch):
    monkeypatch.setenv("PATH", str(canned.folder))
    with pytest.raises(UsageError, match="neither squeue"):
        connect(SchedulerConfig())
    canned.answer("bjobs")
    assert connect(SchedulerConfig()).kind == "lsf"
    canned.answer("squeue")
    assert connect(SchedulerConfig()).kind == "slurm"
    assert connect(SchedulerConfig(kind="lsf")).kind == "lsf"
    assert connect(SchedulerConfig(cluster="mine")).cluster() == "mine"
