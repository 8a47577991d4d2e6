"""Each operator's integer form, in 8 bits and in 16, against the float model, Vela, the simulator and TFLM."""

import numpy as np
import pytest

from npu_core.graph import ABSENT, Graph, Model, Operator, Tensor, read_model, write_model
from npu_core.graph.options import PADDINGS, make_options
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.schema import OPAQUE, schema
from npu_core.quantise.kernels import WIDE_ONLY_ON_THE_NPU, can_be_wide
from npu_core.quantise.lower import lower
from npu_core.quantise.observe import observe
from npu_core.quantise.prepare import prepare_float_model
from npu_core.quantise.ranges import choose_ranges, quantisation_for
from npu_core.simulate.verify import verify
from npu_core.target import resolve_target
from npu_core.vela import Compiler, VelaOptions
from tests.support.float_models import FloatBuilder, noise_ratio, real_outputs, samples_for
from tests.support.tflm_host import in_child, on_wheel


def positive(b, x):
    return b.binary("ADD", b.binary("MUL", x, x), b.real([0.5]))


def transposed(b, x):
    options = make_options("TransposeConv", strideH=2, strideW=2, padding=PADDINGS["SAME"])
    inputs = [b.constant([1, 8, 8, 4]), b.normal(4, 2, 2, 8), x]
    return b.add("TRANSPOSE_CONV", inputs, b.tensor(x, (1, 8, 8, 4)), options)


def split(b, x):
    halves = [b.tensor(x, (1, 4, 4, 4)) for _ in range(2)]
    b.operators.append(Operator("SPLIT", [b.constant(3), x], halves, make_options("Split", numSplits=2)))
    return b.binary("SUB", *halves)


def product(b, x, other):
    rows = b.reshape(x, (1, 16, 8))
    other = rows if other is None else other
    result = b.tensor(x, (1, 16, other.shape[-2]))
    return b.add("BATCH_MATMUL", [rows, other], result, make_options("BatchMatMul", adjY=True))


def masked_softmax(b, x):
    mask = b.real(np.where(np.tri(8), 0, -np.inf))
    return b.unary("SOFTMAX", b.binary("ADD", b.reshape(x, (1, 2, 8, 8)), mask), make_options("Softmax", beta=1.0))


def resized(kind):
    options = make_options(kind.title().replace("_", ""))
    return lambda b, x: b.add(kind, [x, b.constant([8, 8])], b.tensor(x, (1, 8, 8, 8)), options)


def unary(kind, options=None):
    return lambda b, x: b.unary(kind, x, options)


def binary(kind):
    return lambda b, x: b.binary(kind, x, b.convolution(x, 8, 1))


EXAMPLES = {
    **{kind: unary(kind) for kind in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH", "ELU", "ABS")},
    **{kind: unary(kind) for kind in ("LOGISTIC", "TANH", "SQUARE", "NEG")},
    **{kind: binary(kind) for kind in ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "ADD_N")},
    **{kind: lambda b, x, k=kind: b.reduce(k, x, [1, 2]) for kind in ("MEAN", "REDUCE_MAX", "REDUCE_MIN")},
    **{kind: lambda b, x, k=kind: b.pool(k, x, 2, 2) for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")},
    **{kind: lambda b, x, k=kind: b.unary(k, positive(b, x)) for kind in ("RSQRT", "LOG")},
    **{kind: resized(kind) for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")},
    "SUM": lambda b, x: b.reduce("SUM", x, [1]),
    "GELU": unary("GELU", make_options("Gelu")),
    "EXP": lambda b, x: b.unary("EXP", b.unary("TANH", x)),
    "LEAKY_RELU": unary("LEAKY_RELU", make_options("LeakyRelu", alpha=0.1)),
    "SOFTMAX": unary("SOFTMAX", make_options("Softmax", beta=1.0)),
    "masked softmax": masked_softmax,
    "flat hard swish": lambda b, x: b.unary("HARD_SWISH", b.reshape(x, (1, x.size))),
    "SiLU": lambda b, x: b.binary("MUL", x, b.unary("LOGISTIC", x)),
    "PRELU": lambda b, x: b.binary("PRELU", x, b.normal(1, 1, 8, scale=0.5)),
    "POW": lambda b, x: b.binary("POW", x, b.real(2)),
    "DIV by a constant": lambda b, x: b.binary("DIV", x, b.real(np.linspace(1, 2, 8))),
    "DIV by a root": lambda b, x: b.binary("DIV", x, b.unary("SQRT", positive(b, b.reduce("MEAN", x, [1, 2])))),
    "CONV_2D": lambda b, x: b.convolution(x, 8, stride=2, activation="RELU6"),
    "DEPTHWISE_CONV_2D": lambda b, x: b.depthwise(x, dilation=2),
    "TRANSPOSE_CONV": transposed,
    "FULLY_CONNECTED": lambda b, x: b.dense(b.reshape(x, (1, x.size)), b.normal(5, x.size)),
    "BATCH_MATMUL": lambda b, x: product(b, x, None),
    "BATCH_MATMUL by a constant": lambda b, x: product(b, x, b.normal(6, 8)),
    "CONCATENATION": lambda b, x: b.concatenate([x, b.unary("TANH", x), b.convolution(x, 8, 1)], 3),
    "SPLIT": split,
    "PAD": lambda b, x: b.pad(x, (1, 1), (0, 2)),
    "SLICE": lambda b, x: b.slice(x, 1, 1, 3),
    "TRANSPOSE": lambda b, x: b.transpose(x, (0, 2, 1, 3)),
}
#: 16 bits gain little: the one has only an 8-bit kernel, and the other a table that is coarse near zero.
NARROW = {"BATCH_MATMUL", "RSQRT"}
#: Vela makes them tables, and TFLM has no integer kernel for them in any width.
ONLY_ON_THE_NPU = {"GELU", "EXP", "LOG", "RELU_N1_TO_1", "RELU_0_TO_1"}


def lowered(data, samples, wide=lambda item: False):
    model = read_model(data)
    prepare_float_model(model)
    operators = [op for graph in model.subgraphs for op in graph.operators if can_be_wide(op)]
    chosen = set(filter(wide, (*operators, *model.graph.inputs, *model.graph.outputs)))
    return write_model(lower(model, choose_ranges(model.graph, observe(model, samples)), chosen).model)


def assert_runs_on_the_npu(model, samples, target="ethos-u55-128"):
    build = Compiler(resolve_target(target)).compile(model, VelaOptions())
    graph = read_model(model).graph
    result = verify(model, build.compiled, samples.arrays(graph.inputs, 2))
    assert (build.refusals, result.fault, result.not_simulated, result.cpu_operators) == ({}, None, None, 0)
    assert result.largest_difference <= (1 if graph.outputs[0].dtype == np.int8 else 64)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_operator_is_close_to_float_and_runs_on_the_npu_and_in_tflm(tmp_path, name, bits):
    builder = FloatBuilder((1, 4, 4, 8))
    data = builder.build(EXAMPLES[name](builder, builder.x))
    samples = samples_for(data, tmp_path, 24, scale=2)
    model = lowered(data, samples, lambda _: bits == 16)
    graph = read_model(model).graph
    assert {tensor.dtype.name for tensor in graph.inputs + graph.outputs} == {f"int{bits}"}
    (ours,), (wanted,) = real_outputs(model, samples), real_outputs(data, samples)
    assert noise_ratio(ours, wanted) < (0.01 if bits == 8 or name in NARROW else 2e-4)
    assert_runs_on_the_npu(model, samples)
    if name not in ONLY_ON_THE_NPU and not (bits == 16 and name in WIDE_ONLY_ON_THE_NPU):
        first = [values[0] for values in samples.arrays(graph.inputs)]
        (in_tflm,) = in_child(on_wheel, model, first, graph.outputs)
        assert abs(graph.outputs[0].dequantise(in_tflm) - ours[0]).max() < 0.02 * np.ptp(wanted)


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_8_and_16_bits_is_close_to_float_and_runs_on_the_npu(tmp_path, seed):
    builder = FloatBuilder((1, 4, 4, 8), seed)
    x = builder.x
    for name in builder.random.choice(["HARD_SWISH", "ELU", "PRELU", "SiLU", "ADD", "MAXIMUM", "CONCATENATION"], 4):
        x = builder.convolution(EXAMPLES[name](builder, x), 8, 1)
    data = builder.build(x)
    samples = samples_for(data, tmp_path, 24)
    model = lowered(data, samples, lambda _: builder.random.random() < 0.5)
    assert noise_ratio(real_outputs(model, samples)[0], real_outputs(data, samples)[0]) < 0.01
    assert_runs_on_the_npu(model, samples, ("ethos-u55-32", "ethos-u65-256", "ethos-u85-256")[seed % 3])


def test_a_layer_that_is_called_twice_shares_its_weights_and_has_a_bias_for_each_call(tmp_path):
    builder = FloatBuilder((1, 8))
    weights, bias = builder.normal(8, 8, scale=0.1), builder.normal(8)
    data = builder.build(builder.dense(builder.dense(builder.x, weights, bias, "RELU"), weights, bias, "RELU"))
    samples = samples_for(data, tmp_path, scale=4)
    model = lowered(data, samples)
    first, second = read_model(model).graph.operators
    assert first.inputs[1] is second.inputs[1]
    assert [np.allclose(op.inputs[2].dequantise(), bias.values, atol=1e-3) for op in (first, second)] == [True] * 2
    error = real_outputs(model, samples)[0] - real_outputs(data, samples)[0]
    assert np.sqrt(np.square(error).mean()) < 0.7 * second.output.q.scale


@pytest.mark.parametrize("bits", [8, 16])
def test_a_channel_without_weights_keeps_its_bias(tmp_path, bits):
    builder = FloatBuilder((1, 8))
    weights = builder.random.normal(size=(4, 8)) * np.array([1, 0, 1e-12, 1e-7])[:, None]
    data = builder.build(builder.dense(builder.x, builder.real(weights), builder.real([0, 3, -2, 1])))
    samples = samples_for(data, tmp_path, 24)
    model = lowered(data, samples, lambda _: bits == 16)
    assert np.allclose(real_outputs(model, samples)[0][:, 0, 1:], [3, -2, 1], atol=0.1)
    assert_runs_on_the_npu(model, samples)


def test_the_writers_of_a_concatenation_take_its_scale(tmp_path):
    builder = FloatBuilder((1, 4, 4, 8))
    parts = [builder.reshape(builder.convolution(builder.x, 4, gains=gain), (1, 16, 4)) for gain in (1, 2)]
    data = builder.build(builder.concatenate(parts, 1))
    kinds = [op.kind for op in read_model(lowered(data, samples_for(data, tmp_path, 24))).graph.operators]
    assert "QUANTIZE" not in kinds


def test_no_levels_are_spent_where_the_activation_is_flat(tmp_path):
    builder = FloatBuilder((1, 32))
    data = builder.build(builder.unary("HARD_SWISH", builder.binary("SUB", builder.x, builder.real([100]))))
    graph = read_model(lowered(data, samples_for(data, tmp_path, scale=40))).graph
    assert -4 < graph.operators[0].output.dequantise(np.array([-128]))[0] <= -3


def test_a_grid_covers_its_range_and_holds_zero():
    for low, high in np.sort(np.random.default_rng(0).standard_cauchy((300, 2))):
        q = quantisation_for((low, high), np.dtype(np.int8))
        least, most = (np.array([-128, 127]) - q.zero_point) * q.scale * (1 + 1e-6)
        assert least <= min(low, 0) and most >= max(high, 0)
        assert most - least < 1.02 * (max(high, 0) - min(low, 0))


def test_a_fused_lstm_stays_one_operator_on_the_npu(tmp_path):
    builder = FloatBuilder((1, 5, 8))
    states = [Tensor(name, (1, 6), np.dtype(np.float32), is_variable=True) for name in ("output", "cell")]
    weights = [builder.normal(6, depth, scale=0.4) for depth in (8,) * 4 + (6,) * 4]
    biases = [builder.normal(6, scale=0.3) for _ in range(4)]
    inputs = [builder.x, *weights, *[ABSENT] * 3, *biases, ABSENT, ABSENT, *states, *[ABSENT] * 4]
    options = make_options("UnidirectionalSequenceLSTM", fusedActivationFunction=4, cellClip=10.0)
    data = builder.build(
        builder.add("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, builder.tensor(builder.x, (1, 5, 6)), options)
    )
    samples = samples_for(data, tmp_path, 24)
    model = lowered(data, samples)
    assert noise_ratio(real_outputs(model, samples)[0], real_outputs(data, samples)[0]) < 0.005
    assert Compiler(resolve_target("ethos-u55-128")).compile(model, VelaOptions()).refusals == {}
    graph = read_model(model).graph
    first = samples.arrays(graph.inputs, 1)
    (in_tflm,) = in_child(on_wheel, model, [first[0][0]], graph.outputs)
    assert abs(in_tflm.astype(int) - ReferenceRunner(model).run(first)[0][0]).max() <= 2


@pytest.mark.parametrize("bits", [8, 16])
def test_a_streaming_model_keeps_its_state_in_integers(tmp_path, bits):
    def handle(out):
        resource = Tensor("handle", (), OPAQUE, stored=schema.TensorT())
        resource.stored.type = schema.TensorType.RESOURCE
        return out.add("VAR_HANDLE", [], resource, make_options("VarHandle", container="", sharedName="past"))

    builder, start = FloatBuilder((1, 1, 8)), FloatBuilder(())
    start.operators.append(Operator("ASSIGN_VARIABLE", [handle(start), start.real(np.ones((1, 2, 8)))], []))
    builder.operators.append(Operator("CALL_ONCE", [], [], make_options("CallOnce", initSubgraphIndex=1)))
    past = handle(builder)
    window = builder.concatenate(
        [builder.add("READ_VARIABLE", [past], builder.tensor(builder.x, (1, 2, 8))), builder.x], 1
    )
    builder.operators.append(Operator("ASSIGN_VARIABLE", [past, builder.slice(window, 1, 1, 3)], []))
    y = builder.linear(builder.reshape(window, (1, 24)), 4)
    data = write_model(Model([Graph([builder.x], [y], builder.operators), Graph([], [], start.operators)]))
    samples = samples_for(data, tmp_path, 24)
    model = lowered(data, samples, lambda _: bits == 16)
    assert [t for graph in read_model(model).subgraphs for t in graph.tensors() if t.dtype == np.float32] == []
    assert noise_ratio(real_outputs(model, samples)[0], real_outputs(data, samples)[0]) < 0.002
