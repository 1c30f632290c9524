"""What `doctor` says of a setuid eauth. The processes are real; systemctl and LSF are stand-ins."""

import subprocess
from contextlib import contextmanager

import pytest

from jobwarden.schedulers.lsf import eauth
from tests.support.needs import need, need_program
from tests.support.schedulers import adapter


@pytest.fixture
def check(canned):
    need(not eauth._has_no_new_privileges("self"), "a test run without NoNewPrivileges")
    (canned.folder / "etc").mkdir()
    program = canned.folder / "etc/eauth"
    program.touch()
    canned.answer("bjobs", stderr="User permission denied", status=255)
    canned.answer("systemctl", "MainPID=0\nNoNewPrivileges=no\n")

    def check(mode=0o4755, cancelling=True):
        program.chmod(mode)
        lsf = adapter("lsf", canned.env | {"LSF_SERVERDIR": str(program.parent)})
        return next((check for check in lsf.checks(cancelling=cancelling) if check.name == "eauth"), None)

    return check


@contextmanager
def process(*options):
    command = [need_program("setpriv"), *options, "sh", "-c", "echo; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        yield child.pid


def test_a_unit_with_no_new_privileges_is_named_with_the_drop_in(canned, check):
    assert check().status == "ok"
    canned.answer("systemctl", "MainPID=0\nNoNewPrivileges=yes\n", when="agent")
    assert check().status == "warn"
    canned.answer("systemctl", "MainPID=0\nNoNewPrivileges=yes\n", when="evaluator")
    found = check()
    assert (found.status, check(cancelling=False).status, check(mode=0o755)) == ("fail", "warn", None)
    assert "NoNewPrivileges" in found.detail
    assert "lsf.conf to /etc/systemd/system/jobwarden-evaluator.service.d/" in found.fix


@pytest.mark.parametrize(("options", "status"), [(["--no-new-privs"], "fail"), ([], "ok")])
def test_a_setting_that_implies_it_shows_in_the_running_service(canned, check, options, status):
    with process(*options) as pid:
        canned.answer("systemctl", f"MainPID={pid}\nNoNewPrivileges=no\n", when="evaluator")
        assert check().status == status
