"""A model that makes Vela crash or give up, and the operator that is to blame."""

from collections.abc import Callable
from functools import cached_property

from npu_core.graph import ABSENT, read_model
from npu_core.graph.parts import first_failing
from npu_core.graph.read import is_tflite
from npu_core.support.errors import InputError
from npu_core.support.process import ChildError


class VelaRejection(ChildError, InputError):
    """Vela crashed or failed on the model. It does so every time, so trying again will not help."""

    exit_status = InputError.exit_status

    def __init__(self, message: str, model: bytes = b"", compile_model: Callable[[bytes], object] = len) -> None:
        super().__init__(message)
        self._model, self._compile = model, compile_model

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return VelaRejection, (str(self),)

    @cached_property
    def operator_index(self) -> int | None:
        """The position of the first operator that Vela cannot compile after those before it, found by bisection."""
        return first_failing(read_model(self._model), self._is_rejected) if is_tflite(self._model) else None

    def located(self) -> InputError:
        """The error for the user, which names the operator. Searches pass rejections over, and need not pay for it."""
        if self.operator_index is None:
            return InputError(str(self))
        operator = read_model(self._model).graph.operators[self.operator_index]
        remedy = "Replace that layer, or move it into the application."
        if any(tensor.dtype == bool for tensor in operator.outputs):
            remedy = "Vela gives no boolean outputs on Ethos-U55 and U65: cast each to an integer in the model."
        given = ", ".join(f"{t.dtype}{list(t.shape)}" for t in operator.inputs if t is not ABSENT)
        return InputError(
            f"Vela cannot compile {operator.label} {operator.layer!r} (operator {self.operator_index}, on {given}). "
            f"{str(self).rstrip('.')}. {remedy}"
        )

    def _is_rejected(self, model: bytes) -> bool:
        try:
            self._compile(model)
        except VelaRejection:
            return True
        return False
