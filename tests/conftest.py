import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests share a cache with each other, and never with the user."""
    os.environ["NPU_GATE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
