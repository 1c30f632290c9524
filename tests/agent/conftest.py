import pytest

from tests.support.paper_node import PaperNode


@pytest.fixture
def node(tmp_path, monkeypatch):
    paper = PaperNode(tmp_path, monkeypatch)
    yield paper
    paper.stop()
