"""Runs the node cases of ONNX's back-end suite through the importer. `python -m tests.support.onnx_suite` counts them.

The suite feeds every operand at run time, where a trained model stores its weights, shapes and axes. So only the
operands that are data stay inputs, and the rest become constants.
"""

import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from npu_core.importers import import_model
from npu_core.importers.onnx.dialect import DIALECT
from npu_core.support.errors import InputError, ToolError
from tests.support.onnx_models import run_imported

_DATA = dict.fromkeys(["Add", "Concat", "Div", "Einsum", "MatMul", "Max", "Mean", "Min", "Mul", "Sub", "Sum"], range(9))
_DATA |= {"Attention": range(3), "ScatterElements": (0, 2), "ScatterND": (0, 2), "Where": (1, 2)}
_NEVER_COMPUTED = {*DIALECT.constant_only, *DIALECT.shape_only, "Equal", "Greater", "GreaterOrEqual", "Less"}
_NEVER_COMPUTED |= {"LessOrEqual", "Cast", "CastLike"}


def cases():
    """Those of one node that we compute at run time, whose data is float32 and not empty."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = collect_testcases()
    for case in every:
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        if len(graph.node) != 1 or "expanded" in case.name:
            continue
        node, given = graph.node[0], dict(zip((value.name for value in graph.input), map(_array, inputs), strict=True))
        data = [name for place, name in enumerate(node.input) if place in _DATA.get(node.op_type, [0]) and name]
        is_float = all(getattr(given[name], "dtype", None) == np.float32 and given[name].size for name in data)
        if data and is_float and node.op_type in DIALECT.operators and node.op_type not in _NEVER_COMPUTED:
            yield case, given, data, [_array(each) for each in outputs]


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case, given, data, expected, folder):
    """ "passed", "refused: ..." or "wrong: ..."."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs = [value for value in model.graph.input if value.name in data]
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(given[n]), n) for n in given if n not in data)
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    onnx.save(model, folder / "case.onnx")
    try:
        imported = import_model(folder / "case.onnx")
    except InputError as error:
        return f"refused: {error}"
    except ToolError as error:
        return f"wrong: {error}"
    results = run_imported(imported, *(np.asarray(given[value.name]) for value in inputs))
    if model.graph.node[0].op_type == "QuantizeLinear":  # we give the real values that the integers stand for
        scale, zero_point = (given.get(name, 0) for name in [*model.graph.node[0].input, ""][1:3])
        expected = [(expected[0].astype(np.float32) - np.float32(zero_point)) * scale]
    for result, wanted in zip(results, expected, strict=True):
        tolerance = float(scale) if imported.is_quantised else 1e-3 * min(np.abs(wanted).max(), 1) + 1e-6
        if result.shape != (wanted.shape or (1,)) or not np.allclose(result, wanted, 1e-3, tolerance, equal_nan=True):
            return "wrong: its values or its shape differ"
    return "passed"


def outcomes():
    with tempfile.TemporaryDirectory() as folder:
        return {entry[0].name: outcome(*entry, Path(folder)) for entry in cases()}


if __name__ == "__main__":
    found = outcomes()
    for name, result in found.items():
        if result != "passed":
            print(name, " ".join(result.split()))
    print(f"onnx {onnx.__version__}:", dict(Counter(result.partition(":")[0] for result in found.values())))
