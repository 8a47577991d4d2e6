"""Opens the registry that a folder or a URL names."""

from pathlib import Path

from npu_core.support.errors import InputError
from npu_gate.stores.mlflow import MlflowRegistry
from npu_gate.stores.registry import FileRegistry, Registry


def open_registry(location: str | Path) -> Registry:
    if not str(location).strip():
        raise InputError("The registry's location is empty. Name a folder or a URL.")
    return MlflowRegistry(str(location)) if str(location).startswith("mlflow://") else FileRegistry(location)
