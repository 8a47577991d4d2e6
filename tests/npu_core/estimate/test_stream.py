from dataclasses import replace
from functools import cache

import pytest

from npu_core.estimate.stream import estimate_programs, estimate_streams
from npu_core.hardware.decode import decode
from npu_core.hardware.operations import Branch, Compute, Dma, DmaSide, Program, Volume, Wait
from npu_core.support.errors import InputError
from npu_core.target import NPUS, resolve_target
from npu_core.vela import Compiler, VelaOptions
from npu_core.vela.compiled import read_compiled
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_file, corpus_model

TARGET = resolve_target("ethos-u55-128")


def built(model, target):
    build = Compiler(target).compile(model, VelaOptions())
    return build, estimate_streams(read_compiled(build.compiled), target)


@cache
def convolution():
    """The configuration and the one operation of a 3×3 convolution from 16×16×16 to 16×16×32, reading flash."""
    builder = GraphBuilder()
    model = builder.build(builder.conv(builder.input((1, 16, 16, 16)), 32))
    program = decode(read_compiled(Compiler(TARGET).compile(model, VelaOptions("Size")).compiled).calls[0].payload)
    (operation,) = (operation for operation in program.operations if isinstance(operation, Compute))
    return program.config, operation


def estimate(*operations):
    return estimate_programs([Program(convolution()[0], operations)], TARGET)


@pytest.mark.parametrize(
    ("block", "input_rows", "input_columns", "input_passes", "weight_passes"),
    [
        (Volume(16, 16, 32), 16, 16, 1, 1),
        (Volume(8, 16, 32), 9 + 9, 16, 1, 2),
        (Volume(6, 8, 16), 7 + 8 + 5, 9 + 9, 2, 6),
    ],
)
def test_each_block_reads_its_halo_and_its_weights(block, input_rows, input_columns, input_passes, weight_passes):
    operation = replace(convolution()[1], block=block)
    found = estimate(operation)
    constants = sum(span.length for span in (*operation.weights.streams, *operation.scales))
    assert (found.macs, found.output_values) == (16 * 16 * 32 * 9 * 16, 16 * 16 * 32)
    assert found.written_bytes == {"Sram": 16 * 16 * 32}
    assert found.read_bytes == {
        "Sram": input_rows * input_columns * 16 * input_passes,
        "OffChipFlash": constants * weight_passes,
    }
    assert found.counted_cycles >= max(found.macs / 128, found.read_bytes["OffChipFlash"])  # a byte a cycle


def test_a_transfer_hides_behind_computation_unless_the_stream_waits_for_it():
    operation = replace(convolution()[1], block=Volume(16, 16, 32))
    transfer = Dma(0, DmaSide(0, 0, (0, 0)), DmaSide(1, 0, (0, 0)), 4000)
    alone = estimate(operation).estimated_cycles
    assert estimate(transfer, operation).estimated_cycles < alone + 1000
    assert estimate(transfer, Wait(0, True, 0), operation).estimated_cycles >= alone + 4000
    assert estimate(transfer).read_bytes == {"OffChipFlash": 4000}


def test_a_branch_is_reported():
    operation = convolution()[1]
    assert estimate(operation, Branch(0, 0, True)).has_branches
    assert not estimate(operation).has_branches


@pytest.mark.parametrize("npu", NPUS)
def test_every_npu_agrees_with_vela_on_a_small_network(npu):
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, 48, 48, 3)), 32, 3, 2, activation="RELU")
    y = builder.conv(builder.depthwise(builder.conv(x, 96, 1), 3), 32, 1)
    x = builder.conv(builder.pool("MAX_POOL_2D", builder.binary("ADD", x, y)), 64, 3)
    build, found = built(builder.build(builder.dense(builder.pool("AVERAGE_POOL_2D", x, 12), 10)), resolve_target(npu))
    assert found.macs == build.macs
    # On U85 the first layer runs as two depth slices that each read the input from DRAM. Vela charges one read.
    assert 0.9 < found.estimated_cycles / build.cycles < (1.4 if "u85" in npu else 1.15)


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"])
@pytest.mark.parametrize("name", ["mlperf_resnet8_int8", "mlperf_kws_int8", "mlperf_ad01_int8", "arm_rnnoise_int8"])
def test_real_models_are_within_a_tenth_of_velas_cycles(name, npu):
    build, found = built(corpus_model(name), resolve_target(npu))
    assert found.macs == build.macs
    assert found.estimated_cycles == pytest.approx(build.cycles, rel=0.1)


def test_slower_flash_costs_cycles_but_moves_the_same_bytes():
    build, quick = built(corpus_model("mlperf_ad01_int8"), TARGET)
    halved = resolve_target("ethos-u55-128", system_config="Ethos_U55_Deep_Embedded")
    slow = estimate_streams(read_compiled(build.compiled), halved)
    assert slow.read_bytes == quick.read_bytes
    assert slow.estimated_cycles == pytest.approx(2 * quick.estimated_cycles, rel=0.05)


def test_a_vendors_file_does_the_work_of_its_source():
    compiled = read_compiled(corpus_file("precompiled/emza_ssd_slim_yaw_landmarks_H256_vela.tflite").read_bytes())
    target = resolve_target(compiled.npu.name)
    build, _ = built(corpus_model("emza_ssd_slim_yaw_landmarks"), target)
    found = estimate_streams(compiled, target)
    assert found.macs == pytest.approx(build.macs, rel=0.01)
    assert 1 < found.estimated_cycles / build.cycles < 2  # The vendor's older Vela lowered softmax less well.
    with pytest.raises(InputError, match="compiled for ethos-u55-256, but the target has ethos-u55-128"):
        estimate_streams(compiled, TARGET)
