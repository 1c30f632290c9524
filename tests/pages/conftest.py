from functools import partial

import pytest

from tests.pages.browsing import chromium, proxied, visiting


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    return partial(visiting, browser)


@pytest.fixture
def site(tmp_path):
    with proxied(tmp_path, coordinators={"physics": ["dee"]}) as served:
        yield served
