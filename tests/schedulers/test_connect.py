import re
from pathlib import Path

import pytest

import jobwarden
from jobwarden.config.agent import AgentConfig
from jobwarden.config.loader import convert
from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.model.errors import UsageError
from jobwarden.model.schedulers import SCHEDULERS
from jobwarden.schedulers.connect import adapter_for, connect, connect_node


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


@pytest.mark.parametrize("kind", SCHEDULERS)
def test_each_row_of_the_table_is_a_valid_kind_with_an_adapter(kind):
    config = convert({"scheduler": {"kind": kind}}, AgentConfig, "test")
    assert connect(config.scheduler).kind == kind
    assert type(connect_node(config)).__module__.startswith(f"jobwarden.schedulers.{kind}.")
    assert adapter_for(kind).known_names("users", 1) is None


def test_an_unknown_kind_is_refused_with_the_choices():
    with pytest.raises(UsageError, match=r"lsf.*slurm|slurm.*lsf"):
        convert({"kind": "pbs"}, SchedulerConfig, "test")


def test_no_code_outside_the_table_asks_which_scheduler_it_is():
    package = Path(jobwarden.__file__).parent
    quoted = re.compile(f'"({"|".join(SCHEDULERS)})"')
    naming = {str(path.relative_to(package)) for path in package.rglob("*.py") if quoted.search(path.read_text())}
    own_folders = tuple(f"schedulers/{kind}/" for kind in SCHEDULERS)
    assert {name for name in naming if not name.startswith((*own_folders, "demo/"))} == {"model/schedulers.py"}
