"""Weights: the Ethos-U codec, and ways to make them smaller. The codec's names are exported here, on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from npu_core.weights.codec import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        codec = import_module("npu_core.weights.codec")
        if name == "__all__" or name in codec.__all__:
            return getattr(codec, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
