"""Our writer and our view of a program, against ExecuTorch's own runtime and kernels."""

from dataclasses import replace

import numpy as np
import pytest

from npu_core.executorch.graph_view import view_of
from npu_core.executorch.kernels import TRANSLATIONS, VIEW
from npu_core.executorch.program import KernelCall, Place, Program
from npu_core.executorch.read import read_program
from npu_core.executorch.write import write_program
from npu_core.graph import read_model
from npu_core.graph.compare import probes_for
from npu_core.graph.reference import ReferenceRunner
from npu_core.simulate import Simulator
from tests.support.corpus import corpus_file
from tests.support.executorch_host import run_program
from tests.support.programs import lowered, one_kernel, two_delegates, two_in_two_out, value, with_float_edges

pytestmark = pytest.mark.integration
LAST = (0, 2, 3, 1)


def x(*sizes, **more):
    return value(*(sizes or (2, 3, 4)), **more)


def constant(*sizes):
    return value(*sizes, data=np.linspace(1, 2, np.prod(sizes), dtype=np.float32).tobytes())


UNARY = ("abs", "ceil", "cos", "exp", "floor", "log", "neg", "relu", "rsqrt", "sigmoid", "sin", "sqrt", "tanh")
CALLS = [
    *((f"aten::{name}.out", x(), x()) for name in (*UNARY, "alias_copy")),
    *((f"aten::{name}.out", x(), x(3, 1), x()) for name in ("mul", "div", "maximum", "minimum")),
    *((f"aten::{name}.out", x(), constant(4), alpha, x()) for name in ("add", "sub") for alpha in (1, 2.5)),
    *((f"aten::{name}.Scalar_out", x(), 0.3, 2, x()) for name in ("add", "sub")),
    *((f"aten::{name}.Scalar_out", x(), 3, x()) for name in ("mul", "div")),
    *((f"aten::{name}.out", x(), axis, False, x()) for name in ("_softmax", "_log_softmax") for axis in (-1, 1)),
    *((f"aten::{name}.out", x(), (0, -1), False, x(3)) for name in ("amax", "amin")),
    *((f"aten::{name}", x(), (1,), True, None, x(2, 1, 4)) for name in ("mean.out", "sum.IntList_out")),
    *(("aten::gelu.out", x(), way, x()) for way in ("none", "tanh")),
    ("aten::add.out", x(1, 3, 2, 4, order=LAST), x(1, 3, 2, 4, order=LAST), 1, x(1, 3, 2, 4, order=LAST)),
    ("aten::clamp.out", x(), None, 0.5, x()),
    ("aten::hardtanh.out", x(), -0.25, 0.5, x()),
    ("aten::leaky_relu.out", x(), 0.1, x()),
    ("aten::argmax.out", x(), 1, True, x(2, 1, 4, dtype="int64")),
    ("aten::argmax.out", x(), None, False, value(dtype="int64")),
    ("aten::permute_copy.out", x(), (2, 0, -2), x(4, 2, 3)),
    ("aten::cat.out", (x(), x(2, 1, 4)), -2, x(2, 4, 4)),
    ("aten::slice_copy.Tensor_out", x(), 2, -3, 2**63 - 1, 2, x(2, 3, 2)),
    ("aten::select_copy.int_out", x(), 1, -1, x(2, 4)),
    ("aten::constant_pad_nd.out", x(), (1, 2, 0, 1), 0.0, x(2, 4, 7)),
    ("aten::mm.out", x(2, 3), constant(3, 5), x(2, 5)),
    ("aten::bmm.out", x(), x(2, 4, 2), x(2, 3, 2)),
    ("aten::addmm.out", constant(5), x(2, 3), constant(3, 5), 1, 1, x(2, 5)),
    ("aten::clone.out", x(), None, x()),
    ("aten::view_copy.out", x(), (6, 4), x(6, 4)),
    ("aten::unsqueeze_copy.out", x(), 1, x(2, 1, 3, 4)),
    ("aten::squeeze_copy.dim_out", x(2, 1), 1, x(2)),
    ("aten::squeeze_copy.dims_out", x(1, 2, 1), (0, 2), x(2)),
    ("dim_order_ops::_to_dim_order_copy.out", x(2, 3, 4, 5), False, LAST, x(2, 3, 4, 5, order=LAST)),
    ("dim_order_ops::_clone_dim_order.out", x(2, 3, 4, 5, order=LAST), False, (0, 1, 2, 3), x(2, 3, 4, 5)),
    ("quantized_decomposed::quantize_per_tensor.out", x(), 0.004, 3, -128, 127, 1, x(dtype="int8")),
    ("quantized_decomposed::quantize_per_tensor.out", x(), 0.004, 0, -100, 100, 2, x(dtype="int16")),
    ("quantized_decomposed::dequantize_per_tensor.out", x(dtype="uint8"), 0.01, 3, 0, 255, 0, None, x()),
]


def both_ways(pte):
    """The outputs of ExecuTorch, and those of our view."""
    simulator = Simulator(view_of(pte).tflite)
    inputs = probes_for(simulator.graph, 1)
    return run_program(pte, [values[0] for values in inputs]), [values[0] for values in simulator.run(inputs)]


def test_every_translation_has_an_example():
    untried = TRANSLATIONS.keys() - {call[0] for call in CALLS} - {VIEW}
    assert untried == {"cortex_m::quantize_per_tensor.out", "cortex_m::dequantize_per_tensor.out"}  # not in the wheel


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_a_translation_computes_what_the_kernel_does(call):
    pte = write_program(one_kernel(*call))
    assert all(operator.kind != "CUSTOM" for operator in view_of(pte).model.graph.operators)
    (theirs,), (ours,) = both_ways(pte)
    assert theirs.shape == ours.shape
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_a_view_shares_its_sources_memory():
    source, alias, result = replace(x(), place=Place(1, 0)), x(6, 4), replace(x(6, 4), place=Place(1, 96))
    calls = (KernelCall(VIEW, (source, (6, 4), alias)), KernelCall("aten::neg.out", (alias, result, result)))
    assert np.array_equal(*both_ways(write_program(Program((source,), (result,), calls, (192,)))))


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize(
    "model", [two_in_two_out(), with_float_edges(two_in_two_out(1)), two_delegates()], ids=range(3)
)
def test_executorch_gives_the_models_outputs_from_our_file(model, target):
    pte, inputs = write_program(lowered(model, target)), probes_for(read_model(model).graph, 1)
    got = run_program(pte, [values[0] for values in inputs], view_of(pte).cache_bytes)
    assert all(np.array_equal(a, b[0]) for a, b in zip(got, ReferenceRunner(model).run(inputs), strict=True))


def test_our_view_of_executorchs_own_file_agrees_with_its_runtime():
    theirs, ours = both_ways(corpus_file("pytorch/ultraface_slim_320_u55.pte").read_bytes())
    assert all(map(np.array_equal, theirs, ours))


def test_our_view_of_eleven_delegates_agrees_with_its_runtime():
    """The wheel lacks the cortex_m kernels, so the portable ones take their place."""

    def portable(call):
        if not getattr(call, "name", "").startswith("cortex_m"):
            return call
        out_type = (None,) if "dequantize" in call.name else ()
        arguments = (*call.arguments[:-2], *out_type, *call.arguments[-2:])
        return KernelCall(call.name.replace("cortex_m", "quantized_decomposed"), arguments)

    program = read_program(corpus_file("pytorch/arm_mobilenet_v2_partitioned.pte").read_bytes())
    (theirs,), (ours,) = both_ways(
        write_program(replace(program, instructions=tuple(map(portable, program.instructions))))
    )
    assert np.array_equal(theirs, ours)
