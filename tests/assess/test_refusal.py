import subprocess

import pytest

from tests.support.site.daemon import JOBWARDEN
from tests.support.waiting import free_port


@pytest.mark.parametrize("command", ["evaluator", "check"])
def test_another_exporters_series_are_never_enforced_on(login, command):
    store = {"url": f"http://127.0.0.1:{free_port()}", "exporter": "dcgm"}
    config = login.config(mode="enforce", telemetry={"prometheus": store})
    done = subprocess.run([*JOBWARDEN, command, *config], capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "`mode: enforce` cannot go with `exporter: dcgm`" in done.stderr
