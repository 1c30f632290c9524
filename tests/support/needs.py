"""Tests skip with a reason where they cannot run. In CI that is a failure."""

import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

from jobwarden.probes.stacks import py_spy


def need(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {reason}")


def need_program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    need(path, f"the program {name}")
    return path


def need_py_spy():
    need(py_spy(), "py-spy")


def need_code_that_others_can_run():
    folders = {*Path(__file__).resolve().parents, *Path(sys.executable).resolve().parents}
    closed = sorted(str(folder) for folder in folders if not folder.stat().st_mode & stat.S_IXOTH)
    need(not closed, f"Python and this checkout where other users can read them, not under {', '.join(closed)}")
