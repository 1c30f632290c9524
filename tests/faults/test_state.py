"""The daemons' state directories: full, damaged and contested."""

import pytest

from jobwarden.ledger.database import FILE_NAME
from tests.support.site import SlurmSite

pytestmark = pytest.mark.cluster


def test_with_a_full_disk_nothing_is_done_that_cannot_be_recorded():
    with SlurmSite() as site:
        disks = {"head": site.state_dir, "node1": site.dir / "node1"}
        for node, disk in disks.items():
            disk.mkdir()
            site.lab.run("mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk, node=node)
        busy, leaving, idle = site.submit("ben", load=90), site.submit("cy", load=90), site.submit("ana", load=0)
        with site.start_until_warning(idle):
            for node, disk in disks.items():
                site.lab.run("dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k", node=node, check=False)
        site.wait_for_failure("ledger")
        site.lab.run("scancel", leaving)
        del site.owners[leaving]
        failures = site.evaluator.metric("evaluator_errors_total", source="ledger")
        site.until(lambda: site.evaluator.metric("evaluator_errors_total", source="ledger") > failures + 12, "time")
        assert site.lab.state(idle) == "RUNNING"
        assert "cannot save" in site.agents["node1"].log

        for node, disk in disks.items():
            site.lab.run("rm", disk / "filler", node=node)
        site.audit(cancelled=[idle], untouched=[busy], most_mails=2)
        assert site.cli_json("report", leaving)[0]["state"] == "CANCELLED"


def test_a_second_evaluator_and_a_damaged_ledger_are_refused():
    with SlurmSite() as site:
        busy, idle = site.submit("ben", load=90), site.submit("ana", load=0)
        with site.start_until_warning(idle):
            second = site.cli("evaluator", "--config", site.evaluator.file, check=False)
            assert (second.returncode, second.stderr.count("\n")) == (1, 1)
            assert "another evaluator is already running" in second.stderr
            site.evaluator.process.terminate()
        assert site.evaluator.process.wait(120) == 0

        ledger = site.state_dir / FILE_NAME
        whole = ledger.read_bytes()
        for damaged in (whole[:4096] + b"\xa5" * 8192 + whole[12288:], whole[: len(whole) // 2], b"not a ledger"):
            ledger.write_bytes(damaged)
            refused = site.cli("evaluator", "--config", site.evaluator.file, check=False)
            assert (refused.returncode, refused.stderr.count("\n")) == (1, 1), refused.stderr
            assert str(ledger) in refused.stderr
            assert ledger.read_bytes() == damaged

        ledger.write_bytes(whole)
        site.evaluator.start()
        # The warning is sent again if the evaluator was down for longer than the window.
        site.audit(cancelled=[idle], untouched=[busy], most_mails=3)
