import pickle

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from npu_core.graph import ABSENT, Graph, Operator, Signature, Tensor, read_model, schema, write_model
from npu_core.graph.compare import interface_difference, same_outputs
from npu_core.graph.edges import drop_float_edges
from npu_core.graph.options import make_options
from npu_core.graph.validate import needs_mending, validate
from npu_core.support.errors import InputError
from npu_core.target import resolve_target
from npu_core.vela import Compiler, VelaOptions
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_file, corpus_model, corpus_names
from tests.support.models import classifier


def plain(value):
    """A schema object as dictionaries and lists, in which empty and absent are alike."""
    if isinstance(value, np.ndarray):
        return value.tobytes() or None
    if isinstance(value, list):
        return [plain(item) for item in value] or None
    return {key: plain(item) for key, item in vars(value).items()} if hasattr(value, "Pack") else value


def meaning(data):
    """What LiteRT's own reader sees, with buffer and operator-code indices looked up."""
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            tensor.buffer = model.buffers[tensor.buffer].data
            if tensor.quantization and (tensor.quantization.scale is None or np.shape(tensor.shape) == (1,)):
                tensor.quantization.quantizedDimension = 0
        for operator in graph.operators:
            code = model.operatorCodes[operator.opcodeIndex]
            operator.opcodeIndex = (max(code.builtinCode, code.deprecatedBuiltinCode), code.customCode, code.version)
    metadata = {entry.name: plain(model.buffers[entry.buffer].data) for entry in model.metadata or ()}
    return plain(model.subgraphs), metadata, plain(model.signatureDefs), model.description


@pytest.mark.parametrize("name", corpus_names())
def test_a_real_model_keeps_every_field_its_outputs_and_its_figures(name):
    original = corpus_model(name)
    model = read_model(original)
    validate(model)
    again = write_model(model.copy())
    assert meaning(again) == meaning(original)
    compiler = Compiler(resolve_target("ethos-u55-128"))
    before, after = (compiler.compile(data, VelaOptions()) for data in (original, again))
    assert (after.cycles, after.peak_bytes) == (before.cycles, before.peak_bytes)
    if len(original) < 600_000:
        assert same_outputs(original, again, count=1)


def test_a_compiled_model_keeps_its_memory_plan_and_an_aligned_command_stream():
    original = corpus_file("precompiled/tflm_person_detect_vela.tflite").read_bytes()
    again = write_model(read_model(original))
    assert meaning(again) == meaning(original)
    assert again.index(b"COP1") % 16 == 0


def test_unknown_operators_shared_buffers_variables_subgraphs_and_signatures_survive():
    builder = GraphBuilder()
    x, y, shared = builder.input((1, 4)), builder.input((1, 4)), builder.constant((1, 4))
    state = Tensor("state", (1, 4), np.dtype(np.int8), is_variable=True)
    first, second, third = (builder.activation(name, (1, 4)) for name in "abc")
    builder.graph.operators += [
        Operator("CUSTOM", [x, ABSENT, shared, state], [first], custom_code="mine", custom_options=b"\x01\x02"),
        Operator("BUILTIN_9000", [y, shared.derive("twin")], [second], version=3),
        Operator("STABLEHLO_TRANSPOSE", [second], [third], make_options("StablehloTranspose", permutation=[0, 1])),
    ]
    model = builder.model(first, third)
    lone = Tensor("lone", (), np.dtype(np.float32))
    model.subgraphs.append(Graph([lone], [lone], [], name="other"))
    model.signatures = [Signature("serve", 0, (("y", 1), ("x", 0)), (("out", 1),))]
    model.metadata["note"] = b"kept"

    again = read_model(write_model(pickle.loads(pickle.dumps(model)).copy()))
    custom, unknown, newer = again.graph.operators
    assert (custom.custom_code, custom.custom_options, custom.inputs[1]) == ("mine", b"\x01\x02", ABSENT)
    assert custom.inputs[3].is_variable
    assert (unknown.kind, unknown.version) == ("BUILTIN_9000", 3)
    assert custom.inputs[2].stored.buffer == unknown.inputs[1].stored.buffer
    assert list(newer.options.permutation) == [0, 1]
    assert (again.signatures, again.metadata, again.subgraphs[1].name) == (model.signatures, {"note": b"kept"}, "other")


def test_a_copy_can_be_rewritten_without_touching_the_original():
    data = classifier()
    model = read_model(data)
    copy = model.copy()
    copy.graph.operators[0].options.strideH = 2
    copy.graph.inputs[0].name = "other"
    assert write_model(model) == data != write_model(copy)


def test_biases_with_their_weights_axis_are_mended():
    model = read_model(corpus_model("tflm_person_detect"))
    assert needs_mending(model)
    Interpreter(model_content=write_model(model)).allocate_tensors()
    assert not needs_mending(read_model(write_model(model)))


def test_dropping_float_edges_leaves_an_integer_interface():
    model = read_model(corpus_model("nxp_face_detection"))
    before = model.copy()
    assert drop_float_edges(model.graph) == 3
    validate(model)
    assert {tensor.dtype.name for tensor in model.graph.inputs + model.graph.outputs} == {"int8"}
    assert interface_difference(before.graph, model.graph).startswith("input 0 was float32")


@pytest.mark.parametrize("kept", [0, 7, 40, 1000, -1000])
def test_a_truncated_file_is_refused(kept):
    with pytest.raises(InputError, match=r"truncated|not a TensorFlow Lite"):
        read_model(classifier()[:kept])


def test_a_tensor_of_4_gib_is_refused_and_does_not_wrap_to_zero():
    stored = schema.ModelT.InitFromPackedBuf(classifier(), 0)
    stored.subgraphs[0].tensors[0].shape = [1, 65536, 65536, 1]
    builder = flatbuffers.Builder()
    builder.Finish(stored.Pack(builder), b"TFL3")
    with pytest.raises(InputError, match="4,294,967,296 bytes"):
        read_model(bytes(builder.Output()))


def test_operators_out_of_order_are_refused():
    model = read_model(classifier())
    model.graph.operators.reverse()
    with pytest.raises(InputError, match="before anything has written it"):
        validate(model)
