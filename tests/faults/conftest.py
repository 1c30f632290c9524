from tests.support.side_by_side import pytest_pyfunc_call, pytest_sessionfinish  # noqa: F401
