import pytest

from tests.web.served import serving


@pytest.fixture
def served(tmp_path):
    with serving(tmp_path) as served:
        yield served
