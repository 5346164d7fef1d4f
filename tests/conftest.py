import itertools
import os

import pytest
from hypothesis import settings
from support import Workshop

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that is too long for CI is too slow for `make test`."""
    for item in items:
        if item.get_closest_marker("long"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["LEAKBENCH_CACHE"] = str(shared / "cache")


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path, itertools.count())
