"""Runs an ONNX model, for the check of its import."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npu_core.graph import Array
from npu_core.importers.source import Oracle
from npu_core.support.errors import InputError

_HALF_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_RESULT_ZERO_POINT = {"QLinearConv": 7, "QLinearMatMul": 7, "QGemm": 8}
"""The integer products, with the place of that input."""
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
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    data = _with_unsigned_products(model).SerializeToString()
    return onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"], enable_fallback=0)


def _with_unsigned_products(given: onnx.ModelProto) -> onnx.ModelProto:
    """The same arithmetic with int8 operands of products shifted to uint8, since on some CPUs signed ones saturate."""
    if not any(node.op_type in _RESULT_ZERO_POINT for node in given.graph.node):
        return given
    model, nodes = copy.deepcopy(given), []
    signed = {tensor.name for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.INT8}

    def shifted(source: str, result: str, offset: int) -> list[onnx.NodeProto]:
        wide, number, moved = (f"{result}/{step}" for step in ("wide", "offset", "moved"))
        return [
            helper.make_node("Cast", [source], [wide], to=onnx.TensorProto.INT32),
            helper.make_node("Constant", [], [number], value=numpy_helper.from_array(np.array(offset, np.int32))),
            helper.make_node("Add", [wide, number], [moved]),
            helper.make_node(
                "Cast", [moved], [result], to=onnx.TensorProto.UINT8 if offset > 0 else onnx.TensorProto.INT8
            ),
        ]

    for place, node in enumerate(copy.deepcopy(list(model.graph.node))):
        last, after = _RESULT_ZERO_POINT.get(node.op_type), []
        for zero_point, slots in ((2, (0, 2)), (5, (3, 5)), (last, (last,))) if last else ():
            if zero_point < len(node.input) and node.input[zero_point] in signed:
                for slot in slots:
                    nodes += shifted(node.input[slot], name := f"unsigned/{place}/{slot}", 128)
                    node.input[slot] = name
                if zero_point == last:
                    after = shifted(name := f"unsigned/{place}", node.output[0], -128)
                    node.output[0] = name
        nodes += [node, *after]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model
