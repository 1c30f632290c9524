from contextlib import ExitStack

import pytest

from tests.recorder.one_node import PATHS, OneNode
from tests.recorder.watched import Watched
from tests.support.smtp import MailServer


@pytest.fixture
def make_site(tmp_path, monkeypatch):
    with ExitStack() as stack:
        yield lambda *path, **config: OneNode(stack, tmp_path, monkeypatch, *path, **config)


@pytest.fixture
def server():
    with MailServer() as running:
        yield running


@pytest.fixture
def watch(tmp_path, server):
    made = []

    def watch(*rules, **config):
        made.append(Watched(tmp_path, server, *rules, **config))
        return made[-1]

    yield watch
    made[-1].ledger.close()


@pytest.fixture(params=PATHS)
def site(request, make_site):
    """By each way that the recorder has of learning usage."""
    return make_site(request.param)
