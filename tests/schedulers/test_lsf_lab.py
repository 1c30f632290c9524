"""Cancelling on LSF, down to real processes."""

import sys
from pathlib import Path

import pytest

from tests.support.lsf import LsfLab
from tests.support.schedulers import adapter
from tests.support.waiting import until


@pytest.mark.cluster
@pytest.mark.parametrize(("version", "tree"), [(1, "cpuacct/lsf/alpha"), (2, "lsf/alpha")])
def test_cancelling_an_element_kills_its_processes_and_spares_its_sibling(version, tree):
    with LsfLab(cgroups=version) as lab:
        idle = lab.submit("mira", jobid="7302[4]", run={"gpu01": ["sleep", "600"], "gpu02": ["sleep", "600"]})
        busy = lab.submit("mira", jobid="7302[5]", run={"gpu01": ["sleep", "600"]})
        done = lab.submit("mira", run={"gpu02": [sys.executable, "-c", "pass"]})
        doomed, spared = lab.pids(idle), lab.pids(busy)
        assert (len(doomed), len(spared)) == (2, 1)
        jobs = Path(lab.cgroup_root("gpu01"), tree).resolve()
        assert sorted(path.name[:11] for path in jobs.glob("job.*")) == ["job.7302[4]", "job.7302[5]"]

        lsf = adapter("lsf", lab.env)
        lsf.cancel(lsf.lookup(idle), "idle GPU for 2 h")

        until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in doomed), "the processes to end")
        until(lambda: lab.state(done) == "DONE", "the short job to end")
        assert (lsf.lookup(idle).exit_signal, lsf.lookup(done).exit_code) == (9, 0)
        assert lab.pids(busy) == spared
        assert lab.calls("bkill") == [["-C", "idle GPU for 2 h", "7302[4]"]]
    assert not jobs.exists()
    assert not Path(f"/proc/{spared[0]}").exists()
