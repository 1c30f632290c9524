import pytest

from tests.support.smtp import MailServer


@pytest.fixture
def server():
    with MailServer() as running:
        yield running
