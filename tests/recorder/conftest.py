from contextlib import ExitStack

import pytest

from tests.recorder.one_node import PATHS, OneNode


@pytest.fixture
def make_site(tmp_path, monkeypatch):
    with ExitStack() as stack:
        yield lambda *path, **config: OneNode(stack, tmp_path, monkeypatch, *path, **config)


@pytest.fixture(params=PATHS)
def site(request, make_site):
    """By each way that the recorder has of learning usage."""
    return make_site(request.param)
