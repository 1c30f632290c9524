"""The units with the drop-in for LSF, as systemd reads them."""

import json
import shutil
import subprocess

import pytest

from deploy.bundle.build import ROOT
from tests.support.needs import need_program

# By systemd.exec(5), each of these turns NoNewPrivileges on. An empty bounding set would leave eauth no capability.
IN_THE_WAY = (
    "NoNewPrivileges",
    "CapabilityBoundingSet",
    "LockPersonality",
    "MemoryDenyWriteExecute",
    "PrivateDevices",
    "ProtectClock",
    "ProtectHostname",
    "ProtectKernel",
    "RestrictAddressFamilies",
    "RestrictNamespaces",
    "RestrictRealtime",
    "RestrictSUIDSGID",
    "SystemCall",
)


def restrictions(unit):
    command = [need_program("systemd-analyze"), "security", "--offline=true", "--json=short", unit]
    said = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert "lsf.conf" not in said.stderr
    return {row["name"] for row in json.loads(said.stdout) if row["set"]}


@pytest.mark.parametrize("daemon", ["agent", "evaluator"])
def test_nothing_that_implies_no_new_privileges_is_left(daemon, tmp_path):
    unit = shutil.copy(ROOT / f"systemd/jobwarden-{daemon}.service", tmp_path)
    assert "NoNewPrivileges=" in restrictions(unit)
    (folder := tmp_path / f"jobwarden-{daemon}.service.d").mkdir()
    shutil.copy(ROOT / "systemd/lsf.conf", folder)
    left = restrictions(unit)
    assert [name for name in left if name.startswith(IN_THE_WAY)] == []
    assert {"ProtectSystem=", "ProtectHome=", "PrivateTmp="} <= left
