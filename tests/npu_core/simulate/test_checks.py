"""A compiled file that has been damaged never passes for a sound one."""

import struct

import numpy as np
import pytest

from npu_core.graph import read_model
from npu_core.graph.compare import probes_for
from npu_core.graph.reference import ReferenceRunner
from npu_core.hardware.operations import Compute, Dma
from npu_core.simulate import Fault, Simulator
from npu_core.simulate.verify import verify
from tests.support.builder import GraphBuilder
from tests.support.operators import CASES, build_cases
from tests.support.tampering import NO_OPERATION, commands, compiled, flip_constant, overwrite, set_register

NPUS = ["u55-128", "u65-512", "u85-256"]


def network():
    b = GraphBuilder()
    x = b.conv(b.input((1, 16, 16, 8)), 32)
    y = b.conv(b.unary("TANH", b.conv(x, 48)), 32)
    return b.build(b.conv(b.binary("ADD", x, y), 24))


MODEL = network()
INPUTS = probes_for(read_model(MODEL).graph, 2)
EXPECTED = ReferenceRunner(MODEL).run(INPUTS)


def check(file, **options):
    return verify(None, file, INPUTS, expected=EXPECTED, **options)


def is_caught(file):
    result = check(file)
    return bool(result.fault) or (result.ran and not result.identical)


@pytest.mark.parametrize("npu", NPUS)
def test_a_flipped_weight_bit_is_caught(npu):
    file = compiled(MODEL, npu)
    assert check(file).identical
    operations = Simulator(file).programs[0].operations
    span = next(op for op in operations if isinstance(op, Compute)).weights.streams[0]
    address = span.address
    if span.region:
        dma = next(op for op in operations if isinstance(op, Dma))
        address += dma.source.address - dma.target.address
    assert all(is_caught(flip_constant(file, address + span.length * n // 8, n)) for n in range(1, 7))


@pytest.mark.parametrize("npu", NPUS)
@pytest.mark.parametrize("register", ["IFM_BASE0", "OFM_BASE0", "WEIGHT_BASE", "SCALE_BASE", "DMA0_DST"])
def test_every_moved_base_address_is_caught(npu, register):
    file = compiled(MODEL, npu)
    count = len(commands(file, register))
    assert count
    assert all(is_caught(set_register(file, register, lambda old: old + 16, n)) for n in range(count))


@pytest.mark.parametrize("npu", NPUS)
def test_every_removed_dma_wait_is_caught(npu):
    file = compiled(MODEL, npu)
    waits = commands(file, "OP_DMA_WAIT")
    assert waits
    for position, _ in waits:
        assert "an OP_DMA_WAIT is missing" in check(overwrite(file, position, NO_OPERATION)).fault


def test_a_removed_kernel_wait_is_caught():
    file = compiled(MODEL)
    faults = [check(overwrite(file, position, NO_OPERATION)).fault for position, _ in commands(file, "OP_KERNEL_WAIT")]
    assert faults and all("an OP_KERNEL_WAIT is missing" in fault for fault in faults)


@pytest.mark.parametrize(
    ("register", "change", "message"),
    [
        ("OFM_BASE0", lambda old: old + 2**20, "its output covers .* outside the .* bytes of arena"),
        ("OFM_BASE0", lambda old: old + 1, "not a multiple of 16"),
        ("OFM_REGION", lambda _: 0, "read-only"),
        ("IFM_REGION", lambda _: 7, "region 7, which the operator does not have"),
        ("OFM_STRIDE_Y", lambda _: 0, "several values at one address"),
        ("OFM_BLK_HEIGHT_M1", lambda _: 40, "does not fit the SHRAM"),
        ("AB_START", lambda old: old + 2, "but its registers give"),
        ("IFM_IB_END", lambda _: 3, "but its registers give"),
        ("DMA0_LEN", lambda old: old - 16, "its weights reads .* never written"),
        ("OFM_HEIGHT_M1", lambda _: 0xFFFF, "outside the"),
        ("KERNEL_WIDTH_M1", lambda _: 0xFFFF, "outside the"),
    ],
)
def test_a_fault_names_the_operation_and_the_rule(register, change, message):
    with pytest.raises(Fault, match=f"At offset 0x[0-9a-f]+ of the stream .*{message}"):
        Simulator(set_register(compiled(MODEL), register, change)).run(INPUTS)


def test_an_output_that_is_not_written_in_full_is_a_fault():
    b = GraphBuilder()
    model = b.build(b.conv(b.input((1, 4, 4, 1)), 16, 1))
    file = set_register(compiled(model), "OFM_HEIGHT_M1", lambda old: old - 1)
    assert "is incomplete" in verify(model, file).fault


def test_a_convolution_may_not_overwrite_its_own_input():
    b = GraphBuilder()
    model = b.build(b.conv(b.input((1, 8, 8, 16)), 16))
    file = compiled(model)
    damaged = set_register(file, "OFM_BASE0", lambda _: commands(file, "IFM_BASE0")[0][1].value)
    assert "overwrites its own input" in verify(model, damaged).fault


def test_outputs_that_overlap_in_the_memory_plan_are_a_fault():
    """Vela 5.2 leaves room for only 32 bits of each 64-bit index."""
    b = GraphBuilder()
    outputs = [CASES["arg_max"](b, b.input((1, 8, 8, depth)), np.int64) for depth in (2, 3, 4)]
    assert "overlap while both are needed" in verify(None, compiled(b.build(*outputs))).fault


def test_the_highest_address_must_be_within_what_was_reported():
    used = check(compiled(MODEL)).touched_bytes["arena"]
    assert used > 16 * 16 * 32
    assert check(compiled(MODEL), limits={"arena": used}).identical
    assert "were reported" in check(compiled(MODEL), limits={"arena": used - 1}).fault


def test_an_unknown_command_is_a_fault_and_never_zeros():
    file = compiled(MODEL)
    result = check(overwrite(file, commands(file, "OP_CONV")[0][0], struct.pack("<I", 4)))
    assert "Unknown command 0x0004" in result.fault
    assert not result.identical and not result.outputs


@pytest.mark.parametrize("npu", ["u55-32", "u65-512", "u85-256"])
def test_random_damage_gives_a_result_and_not_an_exception(npu):
    model = build_cases(["residual_block", "average_pool_2d", "bilinear", "tile", "gather", "batch_matmul"], seed=3)
    file, random = compiled(model, npu), np.random.default_rng(0)
    inputs = probes_for(read_model(model).graph, 2)
    places = [(at + 2, 2 if command.value is None else 6) for at, command in commands(file)]
    faults = 0
    for index in random.integers(len(places), size=60):
        start, length = places[index]
        position = start + int(random.integers(length))
        faults += not verify(None, overwrite(file, position, random.bytes(1)), inputs).ran
    assert faults > 15
