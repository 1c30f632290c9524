"""The checks that both adapters make just before they act."""

import pytest
from msgspec.structs import replace

from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.commands import require_cancellable, valid_id
from tests.support.world import fake_job


def test_a_job_that_has_become_protected_since_it_was_judged_is_not_cancelled():
    job = fake_job("1", 0, [0]).job
    with pytest.raises(SchedulerError, match="is never cancelled: it is a scrontab job"):
        require_cancellable(job, replace(job, protected="it is a scrontab job"))


def test_an_id_must_fit_from_its_start_to_its_end():
    with pytest.raises(SchedulerError, match="is not the id of one job"):
        valid_id("1,2", "[0-9]+", "123")
