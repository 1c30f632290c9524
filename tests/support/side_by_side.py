"""Runs a folder's tests several at a time, since each has a lab of its own and mostly waits.

A conftest.py imports the two hooks. Its tests may be parametrized, but can take no fixtures.
"""

import inspect
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

_POOL = pytest.StashKey()
_OUTCOME = pytest.StashKey()


def pytest_pyfunc_call(pyfuncitem):
    if _OUTCOME not in pyfuncitem.stash:
        session, width = pyfuncitem.session, int(os.environ.get("LABS", "6"))
        pool = session.stash.setdefault(_POOL, ThreadPoolExecutor(width))
        for item in session.items:
            if item.path.parent == pyfuncitem.path.parent:
                arguments = {name: item.callspec.params[name] for name in inspect.signature(item.obj).parameters}
                item.stash[_OUTCOME] = pool.submit(item.obj, **arguments)
    pyfuncitem.stash[_OUTCOME].result()
    return True


def pytest_sessionfinish(session):
    if _POOL in session.stash:
        session.stash[_POOL].shutdown(cancel_futures=True)
