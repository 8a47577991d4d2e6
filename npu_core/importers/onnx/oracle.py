"""Runs an ONNX model in onnxruntime, for the check of its import."""

from collections.abc import Sequence

import numpy as np
import onnx

from npu_core.graph import Array
from npu_core.importers.source import Oracle
from npu_core.support.errors import InputError

_HALF_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def open_oracle(model: onnx.ModelProto, input_names: Sequence[str]) -> Oracle:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # Its 8-bit products saturate on some CPUs, and the pass that prevents that runs only among its optimisations.
    levels, has_integer_kernels = (
        onnxruntime.GraphOptimizationLevel,
        any(_is_integer(node) for node in model.graph.node),
    )
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if has_integer_kernels else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors share no narrower class
        raise _refused(error) from error

    def run(sample: Sequence[Array]) -> list[Array]:
        try:
            return [np.asarray(each) for each in session.run(None, dict(zip(input_names, sample, strict=True)))]
        except Exception as error:
            raise _refused(error) from error

    types = [tensor.data_type for tensor in model.graph.initializer]
    types += [value.type.tensor_type.elem_type for value in model.graph.input]
    return Oracle("onnxruntime", run, any(each in _HALF_TYPES for each in types))


def _is_integer(node: onnx.NodeProto) -> bool:
    return node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm")


def _refused(error: Exception) -> InputError:
    return InputError(
        f"onnxruntime cannot run the model, so its import cannot be checked: {str(error).strip()}\n"
        "Export the model again, with an opset that onnxruntime supports."
    )
