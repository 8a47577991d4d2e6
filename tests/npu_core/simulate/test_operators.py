"""What Vela compiles, the simulator runs to the reference kernels' bytes."""

import subprocess

import numpy as np
import pytest

from npu_core.hardware.operations import Compute, Storage, Upscale
from npu_core.simulate import Simulator
from npu_core.simulate.runs import join_runs
from npu_core.simulate.verify import verify
from npu_core.target.npu import NPUS
from tests.support.builder import GraphBuilder
from tests.support.command import BIN
from tests.support.operators import CASES, build_cases
from tests.support.tampering import compiled

COMPARISONS = {"equal", "not_equal", "less", "greater_equal"}
ONLY_ON_U85 = {*COMPARISONS, "select"}
# Their lowerings may be a step away from LiteRT's kernels.
ROUND_APART = {
    "dense",
    "mul",
    "relu",
    "relu6",
    "relu_n1_to_1",
    "leaky_relu",
    "transpose",
    "residual_block",
    *COMPARISONS,
}
# Either LiteRT has no such kernel, or Vela cannot compile it correctly.
UNAVAILABLE = {
    "int8": set(),
    "int16": {
        "gather",
        "squared_difference",
        "relu_n1_to_1",
        "arg_max",
        "hard_swish",
        "elu",
        "prelu",
        "select",
        "scatter",
        "equal",
        "not_equal",
    },
    "uint8": {"transpose", "select", "prelu", "abs", "exp", "elu", "rsqrt", "squared_difference", "batch_matmul"},
}


def computes(file):
    return [op for program in Simulator(file).programs for op in program.operations if isinstance(op, Compute)]


def check(model, file, names):
    result = verify(model, file)
    assert result.ran, result
    for name, difference in zip(names, result.differences, strict=True):
        assert difference.largest <= (name in ROUND_APART), name
        assert difference.share < (0.3 if name == "dense" or name in COMPARISONS else 0.001), name


@pytest.mark.parametrize("npu", ["u55-64", "u65-512", "u85-256"])
@pytest.mark.parametrize("dtype", UNAVAILABLE)
def test_every_operator(npu, dtype):
    left_out = UNAVAILABLE[dtype] | (set() if "u85" in npu else ONLY_ON_U85)
    names = [name for name in CASES if name not in left_out]
    model = build_cases(names, dtype, seed=len(npu + dtype))
    check(model, compiled(model, npu), names)


@pytest.mark.parametrize(("seed", "npu"), list(enumerate(name.removeprefix("ethos-") for name in NPUS)))
def test_chains_of_convolutions_and_poolings_on_every_configuration(seed, npu):
    names = ["chain", "chain", "conv", "depthwise", "large_kernel", "max_pool_2d", "average_pool_2d", "sparse_conv"]
    model = build_cases(names, seed=seed)
    assert verify(model, compiled(model, npu, "Size")).identical


@pytest.mark.parametrize("npu", ["u55-128", "u65-512", "u85-256"])
def test_a_cascade_wraps_round_its_rolling_buffers(npu):
    b = GraphBuilder()
    x = b.conv(b.input((1, 96, 96, 3)), 72, 3)
    model = b.build(b.conv(b.pool("AVERAGE_POOL_2D", b.depthwise(x, 5), 3, 1, "SAME"), 4, 3))
    file = compiled(model, npu, "Size", "Shared_Sram")
    assert any(op.ifm.bricked and op.ifm.shape.height > op.ifm.height0 for op in computes(file))
    assert verify(model, file).identical


@pytest.mark.parametrize(
    ("name", "npu", "feature"),
    [
        ("sparse_conv", "u85-512", lambda op: op.weights and op.weights.sparse),
        ("residual_block", "u85-128", lambda op: op.ifm.storage is Storage.CHAINED),
        ("batch_matmul", "u85-256", lambda op: op.mode == "matmul"),
        ("bilinear", "u85-256", lambda op: op.resize),
        ("nearest_neighbor", "u55-32", lambda op: op.upscale is Upscale.NEAREST),
        ("conv", "u65-512", lambda op: len(op.scales) == 2),
    ],
)
def test_special_hardware_is_really_used(name, npu, feature):
    model = build_cases([name] * 3)
    assert any(map(feature, computes(compiled(model, npu))))
    assert verify(model, compiled(model, npu)).identical


@pytest.mark.parametrize("npu", ["u85-256", "u85-1024"])
def test_fast_weights(npu):
    model = build_cases(["clustered_conv"] * 4)
    file = compiled(model, npu, memory_mode="Sram_Only")
    assert any(op.weights.fast for op in computes(file))
    assert verify(model, file).identical


def test_a_tall_tensor_in_thousands_of_blocks_runs_as_a_few():
    b = GraphBuilder()
    x = b.input((1, 260, 260, 3))
    model = b.build(CASES["arg_max"](b, x, np.int64))
    (program,) = Simulator(compiled(model)).programs
    assert len(list(join_runs(program.operations))) < 30 < 1000 < len(program.operations)
    assert verify(model, compiled(model)).identical


@pytest.mark.parametrize("option", ["--debug-force-legacy-core", "--cop-format=COP2"])
def test_other_ways_in_which_vendors_compile(option, tmp_path):
    b = GraphBuilder()
    x = b.resize(b.conv(b.input((1, 6, 7, 3)), 20), 2, "BILINEAR", half_pixel=True)
    x = b.binary("ADD", b.transpose_conv(b.pool("AVERAGE_POOL_2D", x, 3, 2, "SAME"), 20, 3), x)
    model = b.build(b.unary("SOFTMAX", b.mean(b.unary("LEAKY_RELU", x))))
    (tmp_path / "m.tflite").write_bytes(model)
    words = [BIN / "vela", "m.tflite", "--accelerator-config=ethos-u55-256", option]
    subprocess.run(words, cwd=tmp_path, capture_output=True, check=True)
    result = verify(model, (tmp_path / "output/m_vela.tflite").read_bytes())
    assert result.identical, result
    assert np.ptp(result.outputs[0]) > 4
