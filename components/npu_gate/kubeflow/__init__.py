"""Kubeflow Pipelines components, and `gate_pipeline`, which joins them.

Names load on first use: a running step imports `runtime` from an image that lacks the SDK's dependencies.
"""

from importlib import import_module
from typing import Any

from npu_core.support.errors import require_extra

COMPONENTS = ("quantise", "compress", "compile_model", "gate", "verdict", "enforce", "publish")
_HOMES = dict.fromkeys((*COMPONENTS, "IMAGE"), "components")
_HOMES |= dict.fromkeys(("gate_pipeline", "make_gate_pipeline"), "pipeline")
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra("kubeflow", "kfp", __name__)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
