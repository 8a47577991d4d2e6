"""Runs an ONNX model, for the check of its import."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from npu_core.graph import Array
from npu_core.importers.source import Oracle
from npu_core.support.errors import InputError

_HALF_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_INTEGER_PRODUCTS = ("QLinearConv", "QLinearMatMul", "QGemm")
_UNFINISHED = ("opset", "IR version", "NOT_IMPLEMENTED", "not supported")
"""What onnxruntime says of a valid model that it has no code for."""


def open_oracle(model: onnx.ModelProto, input_names: Sequence[str]) -> Oracle:
    """onnxruntime or, since that lags behind the newest opsets, ONNX's slower reference implementation."""
    name = "onnxruntime"

    def refused(error: Exception) -> InputError:
        return InputError(f"{name} cannot run the model, so its import cannot be checked: {str(error).strip()}")

    try:
        session = _onnxruntime_session(model)
    except Exception as error:  # its errors share no narrower class
        if not any(words in str(error) for words in _UNFINISHED):
            raise refused(error) from error
        from onnx.reference import ReferenceEvaluator

        try:
            session, name = ReferenceEvaluator(model), "ONNX's reference implementation"
        except Exception:
            raise refused(error) from error

    def run(sample: Sequence[Array]) -> list[Array]:
        try:
            with np.errstate(all="ignore"):
                return [np.asarray(each) for each in session.run(None, dict(zip(input_names, sample, strict=True)))]
        except Exception as error:
            raise refused(error) from error

    types = [tensor.data_type for tensor in model.graph.initializer]
    types += [value.type.tensor_type.elem_type for value in model.graph.input]
    return Oracle(name, run, any(each in _HALF_TYPES for each in types))


def _onnxruntime_session(model: onnx.ModelProto) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Its 8-bit products saturate on some CPUs, and the pass that prevents that runs only among its optimisations.
    multiplies_integers = any(node.op_type in _INTEGER_PRODUCTS for node in model.graph.node)
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if multiplies_integers else levels.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0)
