"""The reference is checked against Vela and the simulator, with which it shares no code."""

import struct
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

from npu_core.graph.compare import probes_for
from npu_core.simulate import Simulator
from npu_core.support.errors import InputError
from npu_core.target import resolve_target
from npu_core.tosa.read import read_tosa
from npu_core.tosa.reference import run_reference
from npu_core.vela import Compiler, VelaOptions
from tests.support.tosa import DOUBLE_ROUND, INT32, TosaBuilder, convolution, small_tosa


def wide(b, shift=20):
    return b.rescale(b.input(), "int32", shift, x_zero=5)


def weighted(b, kind, source, weights, result, *attributes):
    inputs = [b.input(source), b.random(weights), b.random(result[-1], "int32"), b.constant(7), b.constant(0)]
    return b.rescale(b.add(kind, inputs, result, "int32", (*attributes, False, INT32)))


def resize(b, mode):
    sizes = [b.constant(values, "shape") for values in ([4, 2, 4, 2], [-1, -1], [1, 1])]
    result = b.add("RESIZE", [b.input(), *sizes], (1, 12, 14, 4), "int32" if mode == 2 else "int8", (mode,))
    return b.rescale(result, shift=35) if mode == 2 else result


def flags(b):
    return b.add("GREATER", [wide(b), wide(b)], None, "bool")


def shifts(b):
    return b.random((1, 1, 7, 4), "int32", 0, 12)


BOTH = {
    "convolution": convolution,
    "strided": partial(convolution, stride=2, rounding=DOUBLE_ROUND),
    "dilated": partial(convolution, dilation=2),
    "depthwise": lambda b: weighted(
        b, "DEPTHWISE_CONV2D", (1, 6, 7, 4), (3, 2, 4, 2), (1, 5, 7, 8), [0, 1, 1, 0], [1, 1], [1, 1]
    ),
    "transposed": lambda b: weighted(
        b, "TRANSPOSE_CONV2D", (1, 4, 5, 3), (2, 3, 3, 3), (1, 8, 10, 2), [-1, 0, 0, -1], [2, 2]
    ),
    "matmul": lambda b: b.rescale(
        b.add("MATMUL", [b.input((2, 3, 8)), b.input((2, 8, 5)), b.constant(1), b.constant(-2)], (2, 3, 5), "int32")
    ),
    "max pool": lambda b: b.add("MAX_POOL2D", [b.input()], (1, 3, 4, 4), None, ([3, 3], [2, 2], [1, 0, 1, 1], 1)),
    "average": lambda b: b.add(
        "AVG_POOL2D",
        [b.input(), b.constant(3), b.constant(-5)],
        (1, 3, 4, 4),
        None,
        ([3, 3], [2, 2], [1, 0, 1, 1], INT32),
    ),
    "argmax": lambda b: b.add("ARGMAX", [b.input()], (1, 6, 7), "int32", (3, 1)),
    "clamp": lambda b: b.add("CLAMP", [b.input()], attributes=(struct.pack("<b7x", -20), struct.pack("<b7x", 90), 1)),
    "table": lambda b: b.add("TABLE", [b.input(), b.random(256)]),
    "wide table": lambda b: b.add(
        "TABLE", [b.rescale(b.input(), "int16", 23), b.random(513, "int16", -9000, 9000)], None, "int32"
    ),
    **{kind: lambda b, kind=kind: b.add(kind, [wide(b), wide(b)]) for kind in ("ADD", "SUB")},
    **{kind: lambda b, kind=kind: b.add(kind, [wide(b), wide(b)], attributes=(1,)) for kind in ("MAXIMUM", "MINIMUM")},
    **{kind: lambda b, kind=kind: b.add(kind, [wide(b)]) for kind in ("ABS", "CLZ", "IDENTITY")},
    "multiply": lambda b: b.add("MUL", [wide(b, 28), wide(b, 28), b.constant(3)]),
    "negate": lambda b: b.add("NEGATE", [b.input(), b.constant(9), b.constant(20)]),
    "shift right": lambda b: b.add("ARITHMETIC_RIGHT_SHIFT", [wide(b), shifts(b)], attributes=(True,)),
    "shift left": lambda b: b.add("LOGICAL_LEFT_SHIFT", [wide(b), shifts(b)]),
    "sum": lambda b: b.add("REDUCE_SUM", [wide(b)], (1, 6, 7, 1), None, (3,)),
    **{
        kind: lambda b, kind=kind: b.add(kind, [b.input()], (1, 1, 7, 4), None, (1, 1))
        for kind in ("REDUCE_MAX", "REDUCE_MIN")
    },
    "concat": lambda b: b.add("CONCAT", [b.input(), b.input()], (1, 6, 14, 4), None, (2,)),
    "pad": lambda b: b.add(
        "PAD", [b.input(), b.constant([0, 0, 1, 2, 0, 1, 0, 0], "shape"), b.constant(-7)], (1, 9, 8, 4)
    ),
    "reshape": lambda b: b.add("RESHAPE", [wide(b), b.constant([42, 4], "shape")], (42, 4)),
    "reverse": lambda b: b.add("REVERSE", [b.input()], attributes=(1,)),
    "slice": lambda b: b.add(
        "SLICE", [b.input(), b.constant([0, 1, 2, 0], "shape"), b.constant([1, 3, 2, 4], "shape")], (1, 3, 2, 4)
    ),
    "tile": lambda b: b.add("TILE", [b.input(), b.constant([1, 2, 1, 1], "shape")], (1, 12, 7, 4)),
    "transpose": lambda b: b.add("TRANSPOSE", [b.input()], (1, 7, 4, 6), None, ([0, 2, 3, 1],)),
    "nearest": partial(resize, mode=1),
    "widen": lambda b: b.add("CAST", [b.input()], None, "int32"),
}
U85_ONLY = {
    "volume": lambda b: weighted(
        b, "CONV3D", (1, 3, 4, 4, 2), (3, 2, 2, 2, 2), (1, 2, 3, 3, 3), [0] * 6, [1] * 3, [1] * 3
    ),
    "bilinear": partial(resize, mode=2),
    **{
        kind: lambda b, kind=kind: b.add(kind, [wide(b), wide(b)])
        for kind in ("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR")
    },
    **{
        kind: lambda b, kind=kind: b.add(kind, [flags(b), flags(b)])
        for kind in ("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR")
    },
    **{kind: lambda b, kind=kind: b.add(kind, [wide(b), wide(b)], None, "bool") for kind in ("EQUAL", "GREATER_EQUAL")},
    **{
        kind: lambda b, kind=kind: b.add(kind, [flags(b)], (1, 6, 7, 1), None, (3,))
        for kind in ("REDUCE_ALL", "REDUCE_ANY")
    },
    "invert": lambda b: b.add("BITWISE_NOT", [b.input()]),
    "not": lambda b: b.add("LOGICAL_NOT", [flags(b)]),
    "divide": lambda b: b.add("INTDIV", [wide(b), b.random((1, 1, 1, 4), "int32", 3, 99)]),
    "select": lambda b: b.add("SELECT", [flags(b), b.input(), b.input()], None, "int8"),
    "gather": lambda b: b.add("GATHER", [b.input((2, 5, 4)), b.random((2, 3), "int32", 0, 5)], (2, 3, 4)),
    "scatter": lambda b: b.add("SCATTER", [b.input((1, 5, 4)), b.constant([[3, 0]], "int32"), b.input((1, 2, 4))]),
}
CASES = [(name, "ethos-u55-128") for name in BOTH] + [(name, "ethos-u85-256") for name in BOTH | U85_ONLY]


@pytest.mark.parametrize(("name", "target"), CASES)
def test_the_reference_gives_what_the_npu_does(name, target):
    builder = TosaBuilder()
    tosa = builder.build((BOTH | U85_ONLY)[name](builder))
    simulator = Simulator(Compiler(resolve_target(target)).compile(tosa, VelaOptions()).compiled)
    inputs = probes_for(simulator.graph, 1)
    (got,), (wanted,) = simulator.run(inputs), run_reference(read_tosa(tosa), [values[0] for values in inputs])
    assert np.array_equal(got.ravel(), wanted.ravel())


def test_a_file_that_cannot_be_compiled_is_refused_with_the_reason():
    builder = TosaBuilder()
    with pytest.raises(InputError, match=r"TOSA 0\.80"):
        read_tosa(builder.build(convolution(builder), version=(0, 80)))
    with pytest.raises(InputError, match="quantised before export"):
        read_tosa(builder.build(builder.add("ABS", [builder.input(kind="float32")])))


def test_damage_anywhere_gives_an_input_error_or_a_whole_graph():
    tosa, rng = small_tosa(), np.random.default_rng(0)
    for size in rng.integers(8, len(tosa) - 16, 40):
        with pytest.raises(InputError):
            read_tosa(tosa[:size])
    for _ in range(300):
        damaged = bytearray(tosa)
        struct.pack_into(
            "<I", damaged, 4 * rng.integers(2, len(tosa) // 4), rng.choice([0, 1, 7, 2**31 - 1, 2**32 - 1])
        )
        with suppress(InputError):
            graph = read_tosa(bytes(damaged))
            assert run_reference(graph, [np.zeros(tensor.shape) for tensor in graph.inputs])
