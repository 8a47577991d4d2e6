import os

import numpy as np
import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests share a cache with each other, and never with the user."""
    os.environ["NPU_GATE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def saved(tmp_path):
    """Writes a model's bytes, or a dictionary of arrays, to a file in the test's folder."""

    def save(content, name=None):
        path = tmp_path / (name or ("given.tflite" if isinstance(content, bytes) else "samples.npz"))
        path.write_bytes(content) if isinstance(content, bytes) else np.savez(path, **content)
        return path

    return save
