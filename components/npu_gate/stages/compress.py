"""Stage two: smaller weights, where the user asks for them or allows a drop in accuracy."""

from pathlib import Path

from npu_gate.settings import Settings
from npu_gate.stages.context import Context, opened
from npu_gate.stages.quantise import quantise
from npu_gate.stages.work import Work


def compress(model: str | Path | Work, settings: Settings | Context) -> Work:
    with opened(settings) as context:
        return quantise(model, context)
