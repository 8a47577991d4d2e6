"""Finds the real models and data, and the tools that some tests need."""

import os
from pathlib import Path

import pytest


def require(present, what):
    """Skip without `what`, but fail under CI, where a skip would hide a missing check."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return present


def corpus_file(relative):
    root = require(os.environ.get("NPU_GATE_CORPUS"), "NPU_GATE_CORPUS, the folder of real models and data")
    path = Path(root, relative).resolve()
    require(path.exists(), f"{relative} in the corpus")
    return path


def corpus_model(name):
    return corpus_file(f"models/{name}.tflite").read_bytes()


def corpus_names(pattern="models/*.tflite"):
    """File stems to parametrise over. Without the corpus there is one, whose test then skips and says why."""
    root = os.environ.get("NPU_GATE_CORPUS")
    return sorted(path.stem for path in (Path(root).glob(pattern) if root else ())) or ["missing"]
