import itertools
from dataclasses import replace

import numpy as np
import pytest
from ethosu.vela.architecture_allocator import try_block_config
from ethosu.vela.architecture_features import Accelerator, Block, create_default_arch
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import resampling_mode
from ethosu.vela.operation import Kernel as VelaKernel
from ethosu.vela.operation import NpuBlockType

from npu_core.hardware.blocks import Operand, Workload, find_block, fit_block, microblock, required_layout
from npu_core.hardware.operations import Kernel, Kind, Upscale, Volume
from npu_core.support.errors import InputError
from npu_core.target import resolve_target
from npu_core.target.npu import Family, Npu
from npu_core.vela import Compiler, VelaOptions
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_file, corpus_model, corpus_names
from tests.support.streams import operations

CONFIGS = [Npu(Family.U55, macs) for macs in (32, 64, 128, 256)] + [Npu(Family.U65, m) for m in (256, 512)]
every_npu = pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config.name)
VELA_KINDS = {
    Kind.CONVOLUTION: NpuBlockType.ConvolutionMxN,
    Kind.DEPTHWISE: NpuBlockType.ConvolutionDepthWise,
    Kind.POOL: NpuBlockType.Pooling,
    Kind.ELEMENTWISE: NpuBlockType.ElementWise,
}
VELA_UPSCALES = dict(zip(Upscale, resampling_mode, strict=True))


def workloads(seed):
    random = np.random.default_rng(seed)
    for kind, bits, uses_table, upscale in itertools.product(VELA_KINDS, (8, 16), (False, True), Upscale):
        ofm = Volume(*random.choice([1, 2, 7, 20, 70], 3).tolist())
        work = Workload(kind, ofm, ofm.depth, bits, uses_table=uses_table)
        if kind is Kind.ELEMENTWISE:
            yield replace(work, second_operand=list(Operand)[random.integers(3)])
        else:
            kernel = Kernel(*random.integers(1, [10, 10, 4, 4, 3, 3]).tolist())
            depth = int(random.integers(1, 80)) if kind is Kind.CONVOLUTION else ofm.depth
            yield replace(work, kernel=kernel, upscale=upscale, ifm_depth=depth)


@every_npu
def test_a_block_that_is_found_is_accepted_with_the_same_layout(config):
    for work in workloads(config.macs):
        found = find_block(config, work)
        assert found is not None
        assert fit_block(config, work, found.block) == found
        assert 2 < found.second_input_start <= found.input_end <= found.accumulator_start <= config.shram_banks


@every_npu
def test_any_block_is_judged_as_arms_allocator_judges_it(config):
    arch, random, verdicts = create_default_arch(Accelerator(config.name)), np.random.default_rng(0), set()
    for work in (work for seed in range(10) for work in workloads(seed)):
        block = Volume(*(random.integers(1, 9, 3) * microblock(config)).tolist())
        ours, (height, width, depth), k = fit_block(config, work, block), work.ofm, work.kernel
        arms = try_block_config(
            Block(block.width, block.height, block.depth),
            arch,
            VELA_KINDS[work.kind],
            Block(width, height, depth),
            Block(width, height, work.ifm_depth),
            None,
            uses_scalar=work.second_operand is Operand.SCALAR,
            ifm_bits=work.ifm_bits,
            is_partkernel=find_block(config, replace(work, ofm=Volume(1, 1, 1))).part_kernel_first,
            kernel=VelaKernel(k.width, k.height, k.stride_x, k.stride_y, k.dilation_x, k.dilation_y),
            lut_banks=2 * work.uses_table,
            scaled=True,
            ifm_resampling=VELA_UPSCALES[work.upscale],
        )
        verdicts.add(ours is None)
        assert (ours and (ours.input_end, ours.second_input_start, ours.accumulator_start)) == (
            arms and (arms.layout.ib_end, arms.layout.ib_start2, arms.layout.ab_start)
        ), work
    assert verdicts == {True, False}


def test_what_the_npu_cannot_take_is_refused():
    work = Workload(Kind.POOL, Volume(8, 8, 8), 8)
    for block in (Volume(1, 2, 8), Volume(2, 2, 4), Volume(0, 2, 8), Volume(2, 2, 136)):
        assert fit_block(CONFIGS[3], work, block) is None
    with pytest.raises(InputError, match="no SHRAM"):
        find_block(Npu(Family.U85, 256), work)
    with pytest.raises(InputError, match="8, 16 or 32"):
        replace(work, ifm_bits=4)


def assert_layouts_are_velas(compiled):
    for config, operation in operations(compiled):
        assert required_layout(config, operation) == operation.shram, operation


def compile_for(config, model, strategy="Performance"):
    return Compiler(resolve_target(config.name)).compile(model, VelaOptions(strategy)).compiled


@every_npu
@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_the_layout_is_the_one_in_the_registers(config, dtype):
    builder = GraphBuilder(dtype)
    x = builder.unary("TANH", builder.conv(builder.input((1, 20, 20, 5)), 40, (9, 3), dilation=(1, 2)))
    x = builder.binary("MUL", builder.depthwise(x, 5, 2), builder.constant((40,)))
    x = builder.binary("ADD", builder.transpose_conv(x, 12, 3), builder.constant((1,)))
    x = builder.pool("MAX_POOL_2D", builder.resize(builder.conv(x, 64, 1)), 3)
    x = builder.unary("SOFTMAX", builder.dense(builder.mean(builder.pool("AVERAGE_POOL_2D", x)), 10))
    compiled = compile_for(config, builder.build(x))
    assert {operation.upscale for _, operation in operations(compiled)} == set(Upscale)
    assert_layouts_are_velas(compiled)


@pytest.mark.parametrize("name", corpus_names("precompiled/*.tflite"))
def test_older_compilers_chose_the_same_layouts(name):
    assert_layouts_are_velas(corpus_file(f"precompiled/{name}.tflite").read_bytes())


@pytest.mark.integration
@pytest.mark.parametrize(("number", "name"), list(enumerate(corpus_names())))
def test_every_operation_of_real_models_has_velas_layout(number, name):
    model = corpus_model(name)
    strategy = "Size" if len(model) < 600_000 and number // len(CONFIGS) % 2 else "Performance"
    assert_layouts_are_velas(compile_for(CONFIGS[number % len(CONFIGS)], model, strategy))
