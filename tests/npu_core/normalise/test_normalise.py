import numpy as np
import pytest

from npu_core.evaluate import Evaluator
from npu_core.graph import Graph, Model, Operator, Tensor, read_model, write_model
from npu_core.graph.compare import probes_for
from npu_core.graph.options import make_options
from npu_core.graph.reference import ReferenceRunner
from npu_core.graph.smoke_test import smoke_test
from npu_core.normalise import normalise
from npu_core.simulate import Simulator
from npu_core.simulate.verify import verify
from npu_core.support.errors import InputError
from tests.support import exports
from tests.support.builder import GraphBuilder
from tests.support.micro import on_tflm
from tests.support.models import classifier, computed_shape, dynamic_batch
from tests.support.tampering import compiled


def static(model):
    """The normalised model, after checking that it is the same function, is sound, and needs no more."""
    result = normalise(model).data
    inputs = probes_for(read_model(result).graph)
    for old, new in zip(ReferenceRunner(model).run(inputs), ReferenceRunner(result).run(inputs), strict=True):
        np.testing.assert_array_equal(old, new)
    assert smoke_test(result) is None
    assert normalise(result).data == result
    return result


def kinds(model):
    return [operator.kind for operator in read_model(model).graph.operators]


def test_a_static_model_keeps_its_bytes_even_with_a_free_batch_axis():
    for model in (classifier(), exports.with_free_batch(read_model(classifier()))):
        assert (normalise(model).data, normalise(model).changes) == (model, ())


def test_shape_arithmetic_is_folded_and_unknown_sizes_are_filled_in():
    b = GraphBuilder()
    x = dynamic_batch(b)
    flat = b.operator("RESHAPE", [x, computed_shape(b, x, (512,))], (1, 512), None, x.q)
    y = b.dense(flat, 5)
    flat.shape, flat.shape_signature = (1, 1), (-1, -1)
    result = static(b.build(y))
    assert kinds(result) == ["CONV_2D", "RESHAPE", "FULLY_CONNECTED"]
    assert not Simulator(compiled(result)).cpu_operators


@pytest.mark.parametrize("seed", range(24))
def test_dilations_of_any_geometry_are_merged(seed):
    random, axes = np.random.default_rng(seed), 1 + seed % 2
    size, block, kernel = (random.integers(*span, axes) for span in ((14, 20), (2, 5), (1, 5)))
    layers = [("conv",), ("depthwise", "pointwise"), ("conv", "bias"), ("depthwise",)][seed // 6]
    dtype = (np.int8, np.uint8, np.int16)[seed % 3] if axes == 2 else np.int8
    result = static(exports.dilated(size, block, kernel, ("SAME", "VALID", "CAUSAL")[seed // 2 % 3], layers, dtype))
    assert not {"SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"} & set(kinds(result))


def test_a_dilated_convolution_needs_no_padding_of_its_own_and_runs_on_the_npu():
    result = static(exports.dilated((9, 11), (2, 3), (3, 3), "SAME"))
    assert kinds(result) == ["CONV_2D"]
    checked = verify(result, compiled(result))
    assert checked.identical and not checked.cpu_operators


def test_a_convolution_that_pads_each_phase_is_not_a_dilated_one():
    model = read_model(exports.dilated((8, 8), (2, 2), (1, 1), "VALID"))
    convolution = model.graph.operators[1]
    weights = convolution.inputs[1]
    convolution.inputs[1] = weights.derive("wide", data=np.tile(weights.values // 8, (1, 3, 3, 1)))
    convolution.options.padding = 0
    assert "SPACE_TO_BATCH_ND" in kinds(static(write_model(model)))


@pytest.mark.parametrize("npu", ["u55-128", "u85-256"])
def test_a_constant_output_reaches_the_application(npu):
    result = static(exports.tiled_anchors())
    checked = verify(result, compiled(result, npu))
    assert checked.identical and not checked.cpu_operators and len(np.unique(checked.outputs[1])) > 50


@pytest.mark.parametrize("write", ["slices", "update"])
def test_a_loop_of_fixed_length_is_unrolled_and_its_list_is_joined_once(write):
    result = static(exports.recurrent_loop(7, write))
    found = kinds(result)
    assert len(read_model(result).subgraphs) == 1
    assert (found.count("TANH"), found.count("CONCATENATION")) == (7, 1)
    assert not {"WHILE", "GATHER", "DYNAMIC_UPDATE_SLICE"} & set(found)


def test_a_loop_that_runs_backwards_needs_no_reversal():
    model = read_model(exports.recurrent_loop())
    graph, axis = model.graph, Tensor.constant("axis", [0], np.int32)
    x, y = (tensor.derive("outer") for tensor in (graph.inputs[0], graph.outputs[0]))
    graph.operators.insert(0, Operator("REVERSE_V2", [x, axis], graph.inputs))
    graph.operators.append(Operator("REVERSE_V2", [graph.outputs[0], axis], [y]))
    graph.inputs, graph.outputs = [x], [y]
    found = kinds(static(write_model(model)))
    assert "REVERSE_V2" not in found and found.count("CONCATENATION") == 1


def test_a_loop_whose_length_is_an_input_stays():
    model = exports.recurrent_loop(length_is_an_input=True)
    assert normalise(model).data == model


def test_a_loop_that_is_too_long_stays(monkeypatch):
    monkeypatch.setattr("npu_core.normalise.loops.MAX_UNROLLED_OPERATORS", 20)
    assert kinds(normalise(exports.recurrent_loop(30)).data) == ["WHILE"]


def test_a_branch_on_a_constant_is_inlined():
    def branch(kind):
        x, y = exports.plain("x", (1, 4)), exports.plain("y", (1, 4))
        return Graph([x], [y], [Operator(kind, [x], [y])])

    main, options = branch("IF"), make_options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    main.operators = [Operator("IF", [Tensor.constant("training", [False]), *main.inputs], main.outputs, options)]
    assert kinds(static(write_model(Model([main, branch("ABS"), branch("TANH")]))))[0] == "TANH"


def test_one_signature_is_chosen_and_never_guessed():
    def rows(model, name=None):
        result = read_model(normalise(model, name).data)
        assert len(result.subgraphs) == len(result.signatures) == 1
        return result.graph.inputs[0].shape[1]

    model = exports.signatures("small", "large")
    assert (rows(model, "small"), rows(model, "large")) == (8, 16)
    assert rows(exports.signatures("train", "serving_default")) == 16
    with pytest.raises(InputError, match=r"'small', 'large'.*--signature"):
        normalise(model)
    with pytest.raises(InputError, match="Did you mean 'large'"):
        normalise(model, "larg")


def test_detection_postprocessing_gives_the_same_rows_on_every_runner():
    result = static(exports.detection_head())
    graph = read_model(result).graph
    assert [tensor.shape for tensor in graph.outputs] == [(1, 12, 4), (1, 12), (1, 12), (1,)]
    inputs = probes_for(graph, 6)
    expected = ReferenceRunner(result).run(inputs)
    counts = expected[3].ravel().astype(int)
    assert counts.min() < counts.max() < 12
    assert not any(boxes[0, count:].any() for boxes, count in zip(expected[0], counts, strict=True))
    for runner in (Evaluator(result), Simulator(compiled(result))):
        assert [a.tobytes() for a in runner.run(inputs)] == [a.tobytes() for a in expected]


def test_tflm_runs_the_detection_postprocessing():
    result = normalise(exports.detection_head(np.int8, threshold=0.5)).data
    inputs = probes_for(read_model(result).graph, 1)
    ours, theirs = ReferenceRunner(result).run(inputs), on_tflm(result, inputs)
    count = int(theirs[3].item())
    assert count == ours[3].item() > 0
    np.testing.assert_allclose(ours[0][0, 0, :count], theirs[0][0, 0, :count], atol=1e-5)


@pytest.mark.parametrize("alike", [True, False])
def test_operands_are_brought_within_tflms_limits(alike):
    b = GraphBuilder()
    x = b.pad(b.input((1, 4, 4, 2)), [(0, 0), (1, 1), (0, 0), (0, 0)])
    b.graph.operators[-1].inputs[1] = Tensor.constant("wide", b.graph.operators[-1].inputs[1].values, np.int64)
    real, joined = exports.plain("real", x.shape), exports.plain("joined", (1, 6, 4, 46))
    b.graph.operators.append(Operator("DEQUANTIZE", [x], [real]))
    last = real if alike else Tensor.constant("ones", np.ones(x.shape), np.float32)
    b.graph.operators.append(
        Operator("CONCATENATION", [*[real] * 22, last], [joined], make_options("Concatenation", axis=3))
    )
    result = static(b.build(joined))
    inputs = probes_for(read_model(result).graph)
    assert ("CONCATENATION" in [op.kind for op in Simulator(compiled(result)).cpu_operators]) != alike
    np.testing.assert_array_equal(Simulator(compiled(result)).run(inputs)[0], ReferenceRunner(result).run(inputs)[0])
    assert alike or on_tflm(result, inputs)[0].tobytes() == ReferenceRunner(result).run(inputs)[0].tobytes()


def test_an_image_of_unknown_size_is_refused_and_not_taken_as_one_pixel():
    b = GraphBuilder()
    y = b.conv(b.input((1, 1, 1, 3)), 8)
    b.graph.inputs[0].shape_signature = (-1, -1, -1, 3)
    with pytest.raises(InputError, match=r"\[None, None, None, 3\].*fixed input shape"):
        normalise(b.build(y))


def test_a_waveform_of_unknown_length_is_refused():
    x, y = exports.plain("waveform", (1,)), exports.plain("y", (1,))
    x.shape_signature = (-1,)
    with pytest.raises(InputError, match=r"'waveform' has the shape \[None\]"):
        normalise(write_model(Model([Graph([x], [y], [Operator("ABS", [x], [y])])])))


def test_a_size_that_depends_on_the_data_is_named_and_not_called_damage():
    x, found = exports.plain("x", (40,)), exports.plain("found", (1, 1), np.int64)
    found.shape_signature = (-1, 1)
    model = normalise(write_model(Model([Graph([x], [found], [Operator("WHERE", [x], [found])])]))).data
    with pytest.raises(InputError, match="WHERE writes, depends on the data"):
        smoke_test(model)
