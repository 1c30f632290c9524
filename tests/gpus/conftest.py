import functools

import pytest

from tests.support.nvml.bench import Bench


@pytest.fixture
def make_bench(tmp_path, monkeypatch):
    return functools.partial(Bench, tmp_path, monkeypatch)
