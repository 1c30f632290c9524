import functools

import pytest

from tests.support.nvml.bench import Bench
from tests.support.paper_node import PaperNode


@pytest.fixture
def make_bench(tmp_path, monkeypatch):
    return functools.partial(Bench, tmp_path, monkeypatch)


@pytest.fixture
def node(tmp_path, monkeypatch):
    paper = PaperNode(tmp_path / "node", monkeypatch)
    yield paper
    paper.stop()
