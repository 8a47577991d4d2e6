"""An Airflow 3 provider: an operator for each stage, and `gate_group`, which joins them.

Names load on first use, because Airflow imports this package while it is still setting itself up.
"""

from importlib import import_module
from typing import Any

from npu_core.support.errors import require_extra
from npu_gate import __version__

_STAGES = ("Quantise", "Compress", "Compile", "Gate", "Verdict", "Publish")
_HOMES = {f"{stage}Operator": "operators" for stage in _STAGES} | {"RELEASE": "operators", "gate_group": "group"}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra("airflow", "airflow", __name__)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def get_provider_info() -> dict[str, object]:
    return {
        "package-name": "npu-gate",
        "name": "npu-gate",
        "description": "Quantise, compress, compile, gate and publish models for Arm Ethos-U.",
        "versions": [__version__],
        "operators": [{"integration-name": "npu-gate", "python-modules": [f"{__name__}.operators"]}],
        "extra-links": [f"{__name__}.operators.ReportLink"],
    }
