"""The first look at a .tflite file, before any other code meets it."""

from npu_core.graph import read_model
from npu_core.graph.smoke_test import smoke_test
from npu_core.graph.validate import validate
from npu_core.normalise import normalise
from npu_core.support.errors import InputError
from npu_core.vela.compiled import is_compiled
from npu_gate.workspace.cache import cached_bytes
from npu_gate.workspace.context import Context


def examine_tflite(data: bytes, context: Context) -> bool:
    """Whether the file is already compiled. Refuses a damaged one, and one that cannot be made static."""
    signature, must_run = context.settings.signature, "simulation" not in context.settings.waived

    def examine() -> bytes:
        model = read_model(data)
        validate(model)
        if is_compiled(model):
            return b"compiled"
        declined = smoke_test(data, lambda given: normalise(given, signature, check=True).data)
        if declined and must_run:
            raise InputError(
                f"{declined}\nIf the model is sound and TFLM runs it, --no-verify judges it without running it."
            )
        return b""

    return bool(cached_bytes(context, ("examine", data, signature, must_run), examine))
