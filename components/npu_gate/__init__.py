"""Quantise, compress, compile, gate and publish a model for Arm Ethos-U.

    report = npu_gate.run("model.tflite", "out", npu_gate.Settings.of(target="ethos-u55-256", max_sram="256KiB")).report

Names load on first use, so that an orchestrator that only parses a pipeline pays for none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from npu_gate.version import __version__

if TYPE_CHECKING:
    from npu_core.support.errors import InputError, NpuGateError, ToolError
    from npu_gate.pipeline.inspect import inspect_model
    from npu_gate.pipeline.releases import fetch, rollback, versions
    from npu_gate.pipeline.run import Outcome, run
    from npu_gate.pipeline.single import compile_model, compress, gate, quantise
    from npu_gate.report.model import Report
    from npu_gate.settings import Settings
    from npu_gate.stages.publish import Published, publish
    from npu_gate.workspace.artifact import ModelArtifact
    from npu_gate.workspace.verdict import GateFailed

__all__ = [
    "GateFailed",
    "InputError",
    "ModelArtifact",
    "NpuGateError",
    "Outcome",
    "Published",
    "Report",
    "Settings",
    "ToolError",
    "__version__",
    "compile_model",
    "compress",
    "fetch",
    "gate",
    "inspect_model",
    "publish",
    "quantise",
    "rollback",
    "run",
    "versions",
]

_HOMES = {
    "npu_core.support.errors": ("InputError", "NpuGateError", "ToolError"),
    "npu_gate.report.model": ("Report",),
    "npu_gate.settings": ("Settings",),
    "npu_gate.pipeline.single": ("compile_model", "compress", "gate", "quantise"),
    "npu_gate.pipeline.inspect": ("inspect_model",),
    "npu_gate.stages.publish": ("Published", "publish"),
    "npu_gate.pipeline.releases": ("fetch", "rollback", "versions"),
    "npu_gate.pipeline.run": ("Outcome", "run"),
    "npu_gate.workspace.verdict": ("GateFailed",),
    "npu_gate.workspace.artifact": ("ModelArtifact",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
