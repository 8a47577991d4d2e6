import struct

import numpy as np
import pytest

from npu_core.graph import Graph, Model, Operator, Tensor, read_model, write_model
from npu_core.graph.compare import probes_for
from npu_core.graph.options import make_options
from npu_core.graph.reference import ReferenceRunner
from npu_core.simulate import Simulator, Unsupported
from npu_core.simulate.verify import verify
from npu_core.support.errors import InputError
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_file, corpus_model
from tests.support.models import classifier, with_cpu_operator
from tests.support.operators import build_cases, plain
from tests.support.tampering import commands, compiled, overwrite


def test_batches_give_what_single_samples_give():
    simulator = Simulator(compiled(classifier(size=64)))
    (x,) = probes_for(simulator.graph, 21)
    (together,) = simulator.run([x])
    assert together.shape == (21, 1, 10) and together.dtype == np.int8
    assert np.array_equal(together, np.concatenate([simulator.run([x[n : n + 1]])[0] for n in range(21)]))
    assert simulator.run([x[:0]])[0].shape == (0, 1, 10)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "takes 1 inputs, but 0"),
        ([np.zeros((2, 1, 16, 16, 3), np.float32)], r"must be int8 of shape \(samples, 1, 16, 16, 3\)"),
        ([np.zeros((16, 16, 3), np.int8)], "must be int8 of shape"),
        ([np.zeros((2, 1, 3, 16, 16), np.int8)], "must be int8 of shape"),
    ],
)
def test_wrong_inputs_are_refused(inputs, message):
    with pytest.raises(InputError, match=message):
        Simulator(compiled(classifier())).run(inputs)


def test_cpu_operators_run_between_the_streams():
    model = with_cpu_operator()
    result = verify(model, compiled(model))
    assert result.identical and result.cpu_operators == 3


def test_an_operator_without_a_kernel_is_named():
    file = compiled(with_cpu_operator("CUSTOM", "Mystery"))
    with pytest.raises(Unsupported, match="Mystery"):
        Simulator(file).run([np.zeros((1, 1, 8, 8, 4), np.int8)])
    assert "Mystery" in verify(None, file).not_simulated


def test_samples_that_gather_different_rows_run_apart():
    model = build_cases(["gather"], seed=1)
    table, indices = probes_for(read_model(model).graph, 4)
    indices = np.random.default_rng(0).integers(0, table.shape[1], indices.shape).astype(indices.dtype)
    assert verify(model, compiled(model, "u85-256"), [table, indices]).identical
    indices[2] = table.shape[1]
    assert "uses the index" in verify(None, compiled(model, "u85-256"), [table, indices]).fault


def looping_model():
    """Convolves its input as many times as its second input says."""
    main, condition, body = (GraphBuilder() for _ in range(3))
    for b in (main, condition, body):
        b.input((1, 4, 4, 8))
        b.graph.inputs.append(Tensor("turns", (1,), np.dtype(np.int32)))
    x, turns = main.graph.inputs
    results = [x.derive("done"), turns.derive("done")]
    options = make_options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    main.graph.operators.append(Operator("WHILE", [x, turns], results, options))
    condition.model(plain(condition, "GREATER", [condition.graph.inputs[1], condition.integers([0])], (1,), bool))
    y = body.conv(body.graph.inputs[0], 8)
    y.quantisation = x.q
    body.model(y, plain(body, "SUB", [body.graph.inputs[1], body.integers([1])], (1,), np.int32, make_options("Sub")))
    return write_model(Model([Graph([x, turns], results[:1], main.graph.operators), condition.graph, body.graph]))


def test_a_loop_runs_as_often_as_each_sample_needs():
    model = looping_model()
    inputs = [probes_for(read_model(model).graph, 3)[0], np.array([[2], [0], [3]], np.int32)]
    result = verify(model, compiled(model, "u85-256"), inputs)
    assert result.identical, result


def test_an_endless_branch_is_given_up():
    file = compiled(classifier(), "u85-256")
    position, command = commands(file, "OFM_BASE0")[1]
    file = overwrite(file, position, struct.pack("<HHI", 0x4100, 0, command.offset))
    assert "still looping" in verify(None, file).not_simulated


@pytest.mark.parametrize("npu", ["u55-128", "u85-256"])
@pytest.mark.parametrize("name", ["mww_okay_nabu_streaming", "tflm_mnist_lstm_int8"])
def test_state_carries_over_samples_and_starts_afresh_with_each_run(name, npu):
    model = corpus_model(name)
    simulator = Simulator(compiled(model, npu))
    inputs = probes_for(simulator.graph, 3)
    (expected,) = ReferenceRunner(model).run(inputs)
    assert np.array_equal(simulator.run(inputs)[0], expected)
    assert np.array_equal(simulator.run(inputs)[0], expected)


@pytest.mark.parametrize(
    ("name", "file"),
    [("tflm_person_detect", "tflm_person_detect"), ("emza_ssd_slim_yaw_landmarks", "emza_ssd_slim_yaw_landmarks_H256")],
)
def test_vendors_files_from_older_compilers_match_their_originals(name, file):
    assert verify(corpus_model(name), corpus_file(f"precompiled/{file}_vela.tflite").read_bytes()).identical
