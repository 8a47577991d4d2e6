import struct
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from npu_core.executorch.delegate import Edge
from npu_core.executorch.graph_view import view_of
from npu_core.executorch.memory import memory_of
from npu_core.executorch.program import DelegateCall, KernelCall, Place
from npu_core.executorch.read import read_program
from npu_core.executorch.write import write_program
from npu_core.graph import read_model
from npu_core.graph.compare import interface_difference, probes_for
from npu_core.graph.reference import ReferenceRunner
from npu_core.simulate import Simulator
from npu_core.support.errors import InputError
from tests.support.corpus import corpus_file
from tests.support.models import classifier
from tests.support.programs import lowered, one_kernel, two_delegates, two_in_two_out, value, with_float_edges


def with_delegate(program, **changes):
    (call,) = program.instructions
    return write_program(replace(program, instructions=(replace(call, delegate=replace(call.delegate, **changes)),)))


def simulated(pte):
    simulator = Simulator(view_of(pte).tflite)
    return simulator.run(probes_for(simulator.graph, 1))


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"])
@pytest.mark.parametrize(
    "model", [two_in_two_out(), with_float_edges(two_in_two_out(1)), two_delegates()], ids=range(3)
)
def test_a_program_computes_what_its_model_does(model, target):
    view, graph = view_of(write_program(lowered(model, target))), read_model(model).graph
    inputs = probes_for(graph, 2)
    assert interface_difference(graph, view.model.graph) is None
    assert all(map(np.array_equal, Simulator(view.tflite).run(inputs), ReferenceRunner(model).run(inputs)))


def test_the_cache_is_what_the_simulator_sees_the_stream_use():
    view = view_of(write_program(lowered(classifier(), "ethos-u85-256")))
    simulator = Simulator(view.tflite)
    simulator.run(probes_for(simulator.graph, 1))
    assert 0 < simulator.touched_bytes["fast"] <= view.cache_bytes < simulator.touched_bytes["fast"] + 16


def test_memory_counts_the_state_and_the_tensors_that_the_application_holds():
    program = lowered()
    (call,) = program.instructions
    own = replace(call.inputs[0], place=None)
    changed = DelegateCall(replace(call.delegate, state=b"\1" * 100), [own], call.outputs)
    pte = write_program(replace(program, inputs=(own,), instructions=(changed,)))
    memory = memory_of(read_program(pte))
    assert (memory.state_bytes, memory.unplanned_bytes, memory.planned_bytes) == (112, 16 * 16 * 3, 16 * 16 * 3 + 16)
    assert np.array_equal(simulated(pte), simulated(write_program(program)))


def test_the_simulator_finds_a_scratch_buffer_that_is_too_small():
    delegate = lowered().delegates[0]
    with pytest.raises(InputError):
        simulated(with_delegate(lowered(), scratch_bytes=delegate.scratch_bytes - 64))


def test_an_output_with_padded_rows_is_cut_to_size():
    program = lowered(two_in_two_out())
    (call,) = program.instructions
    narrow = replace(call.outputs[0], sizes=(*call.outputs[0].sizes[:-1], 2))
    position = program.outputs.index(call.outputs[0])
    cut = replace(program, outputs=(narrow,), instructions=(replace(call, outputs=[narrow, call.outputs[1]]),))
    assert np.array_equal(simulated(write_program(cut))[0], simulated(write_program(program))[position][..., :2])


def test_a_plan_that_overwrites_a_live_tensor_is_refused():
    program = lowered(two_in_two_out())
    (call,) = program.instructions
    first, second = call.outputs
    outputs = [first, replace(second, place=Place(1, first.place.offset + 1))]
    faulty = replace(
        program, outputs=tuple(outputs), instructions=(replace(call, outputs=outputs),), buffer_bytes=(9999,)
    )
    with pytest.raises(InputError, match="memory plan overwrites"):
        view_of(write_program(faulty))


def test_state_in_a_mutable_buffer_is_refused():
    program = one_kernel("aten::add.out", value(4), value(4), 1, value(4))
    with pytest.raises(InputError, match="mutable"):
        view_of(write_program(replace(program, inputs=program.inputs[:1])))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": (Edge((768,), 1, 2**30),)}, "outside its scratch"),
        ({"inputs": (Edge((767,), 1, 0),)}, "back end would refuse"),
        ({"outputs": (Edge((5,), 1, 0),)}, "does not match"),
        ({"outputs": ()}, "wrong number of tensors"),
        ({"scratch_bytes": 2**31}, "the limit is"),
        ({"payload": b"COP2" + bytes(60)}, "COP1"),
    ],
)
def test_a_delegate_that_the_back_end_would_refuse_or_overrun_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        view_of(with_delegate(lowered(), **changes))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"EthosUBackend", b"VulkanBackend", "lowered to 'VulkanBackend'"),
        (b"scratch_size", b"scratch_data", "before ExecuTorch 1.0"),
        (b"weight_data", b"weight_date", "does not know"),
        (b"vela_end_stream", b"vela_end_strean", "not a whole Vela bin stream"),
        (b"ET12", b"ET13", "only ET12"),
    ],
)
def test_what_cannot_be_judged_is_named(old, new, message):
    with pytest.raises(InputError, match=message):
        read_program(write_program(lowered()).replace(old, new))


def test_a_kernel_that_is_unknown_or_oddly_called_becomes_a_custom_operator():
    for call in (("aten::erf.out", value(4), value(4)), ("aten::add.out", value(4), "x", value(4))):
        view = view_of(write_program(one_kernel(*call)))
        assert [view.model.graph.operators[at].custom_code for _, at in view.kernels] == [call[0]]
        assert isinstance(view.kernels[0][0], KernelCall)


def test_damage_anywhere_gives_an_input_error_or_a_whole_program():
    pte, rng = write_program(lowered(with_float_edges(two_in_two_out()))), np.random.default_rng(0)
    for size in rng.integers(8, len(pte) - 16, 40):
        with pytest.raises(InputError):
            view_of(pte[:size])
    for _ in range(250):
        damaged, at = bytearray(pte), 4 * rng.integers(2, len(pte) // 4)
        struct.pack_into("<I", damaged, at, rng.choice([0, 1, 2, 7, 2**31 - 1, 2**32 - 1, rng.integers(len(pte))]))
        with suppress(InputError):
            assert read_model(view_of(bytes(damaged), 0).tflite).subgraphs


@pytest.mark.parametrize(
    ("name", "delegates", "kernels", "scratch_bytes", "planned_bytes"),
    [("ultraface_slim_320_u55", 1, 0, 923_232, 256_928), ("arm_mobilenet_v2_partitioned", 11, 42, 1_509_584, 978_432)],
)
def test_executorchs_own_files_are_read(name, delegates, kernels, scratch_bytes, planned_bytes):
    view = view_of(corpus_file(f"pytorch/{name}.pte").read_bytes())
    memory = memory_of(view.program)
    assert (len(view.program.delegates), len(view.kernels)) == (delegates, kernels)
    assert (memory.scratch_bytes, memory.planned_bytes, view.cache_bytes) == (scratch_bytes, planned_bytes, 0)
    assert {operator.custom_code for operator in view.model.graph.operators} == {None, "ethos-u"}
