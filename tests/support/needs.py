"""Tests skip with a reason where they cannot run. In CI that is a failure."""

import os
import shutil

import pytest


def need(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {reason}")


def need_program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    need(path, f"the program {name}")
    return path
