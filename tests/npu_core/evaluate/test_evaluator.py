import numpy as np
import pytest

from npu_core.evaluate import Evaluator
from npu_core.graph import Quantisation, Tensor
from npu_core.graph.compare import probes_for
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import InputError
from tests.support.builder import GraphBuilder
from tests.support.chains import chain_model
from tests.support.corpus import corpus_model, corpus_names

DTYPES = [np.int8, np.uint8, np.int16]


def samples(graph, count):
    random = np.random.default_rng(0)

    def draw(tensor):
        if tensor.dtype.kind == "f":
            return random.uniform(-1, 1, (count, *tensor.shape)).astype(tensor.dtype)
        limits = np.iinfo(tensor.dtype)
        return random.integers(limits.min, limits.max, (count, *tensor.shape), tensor.dtype, endpoint=True)

    return [draw(tensor) for tensor in graph.inputs]


def assert_identical(model, count=3, inputs=None):
    """In every tensor that holds numbers. Gives the kinds of operator that were left to the reference kernels."""
    evaluator = Evaluator(model)
    graph = evaluator.model.graph
    inputs = inputs or samples(graph, count)
    tensors = [t for operator in graph.operators for t in operator.outputs if t.dtype.kind in "iuf"]
    indices = [graph.declared.index(tensor) for tensor in tensors]
    expected = ReferenceRunner(model, keep_intermediates=True).run(inputs, indices)
    for tensor, ours, theirs in zip(tensors, evaluator.run(inputs, indices), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, tensor.name, strict=True)
    return {operator.kind for operator in evaluator.reference_operators()}


@pytest.mark.parametrize("name", corpus_names())
def test_real_models_are_bit_identical(name):
    model = corpus_model(name)
    assert_identical(model, 1 if len(model) > 500_000 else 3)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(12))
def test_layers_of_any_geometry_are_bit_identical(dtype, seed):
    builder = GraphBuilder(dtype, seed)
    random = builder.random

    def pair(high):
        return tuple(random.integers(1, high + 1, 2).tolist())

    def style():
        return {
            "padding": random.choice(["SAME", "VALID"]),
            "activation": random.choice(["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]),
        }

    x = builder.input((1 + seed % 2, *random.integers(7, 12, 2), random.integers(1, 20)))
    outputs = [
        builder.conv(x, random.integers(1, 35), pair(4), pair(3), pair(2), **style()),
        builder.depthwise(x, pair(4), pair(3), pair(2), **style()),
        builder.transpose_conv(x, 5, *pair(4), style()["padding"]),
        builder.pool("AVERAGE_POOL_2D", x, pair(5), pair(3), style()["padding"]),
        builder.pool("MAX_POOL_2D", x, pair(5), pair(3), style()["padding"]),
        builder.dense(x, 9, style()["activation"]),
        builder.reshape(
            builder.pad(x, [(0, 0), (1, 2), (0, 0), (3, 0)]),
            [x.shape[0], x.shape[1] + 3, x.shape[2] * (x.shape[3] + 3)],
        ),
    ]
    assert assert_identical(builder.build(*outputs)) == set()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["conv", "dense"])
@pytest.mark.parametrize("scale", [2**-4, 3.1e-7])
def test_sums_beside_a_rounding_boundary_fall_on_the_same_side(dtype, kind, scale):
    builder = GraphBuilder(dtype)
    x = builder.input((1, 1, 1, 1))
    y = builder.conv(x, 2048, 1) if kind == "conv" else builder.dense(x, 2048)
    _, weights, bias = builder.graph.operators[0].inputs
    if scale > 0.01:  # exact ties
        y.quantisation = x.q
    weights.quantisation = Quantisation.of(scale, weights.q.zero_point)
    bias.quantisation = Quantisation.of(weights.q.scale * x.q.scale)
    boundary = 50.5 * y.q.scale / bias.q.scale
    bias.data = np.outer([1, -1], boundary + np.arange(-512, 512)).ravel().astype(bias.dtype)
    assert assert_identical(builder.build(y), inputs=[np.full((1, *x.shape), x.q.zero_point, dtype)]) == set()


@pytest.mark.parametrize("dtype", DTYPES)
def test_elementwise_operators_broadcast_from_either_side(dtype):
    builder = GraphBuilder(dtype)
    x, column = builder.input((1, 5, 6, 7)), builder.input((5, 1, 1))
    operands = [(x, x), (x, column), (column, x), (builder.constant((7,)), column), (x, builder.constant((1,)))]
    outputs = [builder.binary(kind, a, b, "RELU6") for kind in ("ADD", "SUB", "MUL") for a, b in operands]
    outputs += [builder.unary(kind, x) for kind in ("LOGISTIC", "TANH", "LEAKY_RELU", "RELU", "SOFTMAX")]
    outputs.append(builder.binary("ADD", builder.unary("TANH", builder.constant((7,))), x))
    slow = assert_identical(builder.build(*outputs))
    assert dtype == np.int16 or slow == {"SOFTMAX", "TANH"}


@pytest.mark.parametrize("kind", ["conv", "dense"])
@pytest.mark.parametrize("fault", ["bias", "scale"])
def test_layers_that_overflow_the_reference_kernels_are_left_to_them(kind, fault):
    builder = GraphBuilder()
    x = builder.input((1, 4, 4, 64))
    y = builder.conv(x, 8) if kind == "conv" else builder.dense(x, 8)
    if fault == "bias":
        builder.graph.operators[0].inputs[2].data = np.full(8, 2**31 - 1, np.int32)
    else:
        y.quantisation = Quantisation.of(1e-10)
    assert assert_identical(builder.build(y))


def chain():
    builder = GraphBuilder()
    first = builder.conv(builder.input((1, 64, 64, 3)), 32)
    return builder.model(builder.unary("SOFTMAX", builder.mean(builder.depthwise(first)))), first


def test_results_do_not_depend_on_batches_or_threads(monkeypatch):
    model, _ = chain()
    (inputs,) = samples(model.graph, 11)
    alone = np.concatenate([Evaluator(model).run([sample[None]])[0] for sample in inputs])
    monkeypatch.setenv("NPU_GATE_JOBS", "3")
    assert np.array_equal(Evaluator(model).run([inputs])[0], alone)
    assert Evaluator(model).run([inputs[:0]])[0].shape == (0, 1, 32)


def test_a_run_can_stop_at_a_tensor_and_go_on_from_it():
    model, middle = chain()
    evaluator, inputs = Evaluator(model), samples(model.graph, 2)
    (values,) = evaluator.run(inputs, [middle.name])
    assert np.array_equal(evaluator.compute({middle: values}, model.graph.outputs)[0], evaluator.run(inputs)[0])
    with pytest.raises(InputError, match="No value was given for input_0"):
        evaluator.compute({model.graph.outputs[0]: np.zeros((1, 1, 32), np.int8)}, [middle])


def test_shapes_that_are_decided_at_run_time_are_followed():
    builder = GraphBuilder()
    x, shape = builder.input((1, 12)), Tensor("shape", (2,), np.dtype(np.int32))
    builder.graph.inputs.append(shape)
    model = builder.build(builder.unary("RELU", builder.operator("RESHAPE", [x, shape], (1, 1), None, x.q)))
    inputs = [np.arange(12, dtype=np.int8).reshape(1, 1, 12), np.array([[3, 4]], np.int32)]
    np.testing.assert_array_equal(Evaluator(model).run(inputs)[0], ReferenceRunner(model).run(inputs)[0], strict=True)


@pytest.mark.parametrize(
    "inputs", [[], [np.zeros((1, 1, 64, 64, 3), np.float32)], [np.zeros((1, 1, 64, 64, 4), np.int8)]]
)
def test_inputs_of_the_wrong_kind_are_refused(inputs):
    with pytest.raises(InputError, match="takes"):
        Evaluator(chain()[0]).run(inputs)


@pytest.mark.parametrize("seed", range(12))
def test_moves_of_data_and_wide_tables_are_quick_and_exact(seed):
    names = ["crop", "strided_slice", "transpose", "reverse", "tile", "nearest", "concatenate", "tanh", "change_type"]
    model = chain_model(np.random.default_rng(seed).permutation(names), (np.int8, np.int16)[seed % 2], seed)
    evaluator = Evaluator(model)
    inputs = probes_for(evaluator.model.graph)
    np.testing.assert_array_equal(evaluator.run(inputs)[0], ReferenceRunner(model).run(inputs)[0])
    assert not evaluator.reference_operators()


def test_a_large_broadcast_product_is_exact():
    b = GraphBuilder()
    model = b.build(b.binary("MUL", b.input((1, 1, 1, 48)), b.input((1, 40, 40, 48))))
    inputs = probes_for(b.graph)
    np.testing.assert_array_equal(Evaluator(model).run(inputs)[0], ReferenceRunner(model).run(inputs)[0])
