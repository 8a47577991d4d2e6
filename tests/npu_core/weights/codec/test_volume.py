"""Whole volumes, against Arm's encoder and the streams in compiled models."""

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from ethosu import mlw_codec
from ethosu.vela import api

from npu_core.graph import read_model
from npu_core.support.errors import InputError
from npu_core.target import NPUS, resolve_target
from npu_core.vela import Compiler, VelaOptions
from npu_core.weights.codec import (
    StreamError,
    Traversal,
    WeightLayout,
    decode_weights,
    encode_weights,
    encoded_bytes,
    is_sparse,
)
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_file, corpus_model, corpus_names
from tests.support.streams import shipped_weights

SHAPES = [(16, 3, 3, 25), (3, 3, 25, 16), (1, 1, 1, 1), (35, 9, 2, 41)]
DILATIONS = list(itertools.product((1, 2), repeat=2))


def compile_for(npu, model, **system):
    return Compiler(resolve_target(npu, **system)).compile(model, VelaOptions()).compiled


def volume(shape, traversal):
    shape = (*shape[:3], 1) if traversal is Traversal.DEPTHWISE else shape
    return np.random.default_rng(sum(shape)).integers(-255, 256, shape).astype(np.int16)


@pytest.mark.parametrize("npu", [name for name in NPUS if "u85" not in name])
@pytest.mark.parametrize("traversal", Traversal)
def test_the_order_is_arms_on_the_whole_grid(npu, traversal):
    accelerator, cores = api.NpuAccelerator[npu.title().replace("-", "_")], NPUS[npu].cores
    order = api.NpuBlockTraversal.PART_KERNEL_FIRST if "part" in traversal.value else api.NpuBlockTraversal.DEPTH_FIRST
    for shape, dilation, bits, depth in itertools.product(SHAPES, DILATIONS, (8, 16), (16, 32)):
        weights, layout = volume(shape, traversal), WeightLayout(npu, traversal, depth, bits, dilation)
        ours = encode_weights(weights, layout)
        assert np.array_equal(decode_weights(ours, weights.shape, layout), weights)
        for core, stream in enumerate(ours):
            arms = api.npu_encode_weights(
                accelerator, weights[core::cores].copy(), dilation[::-1], bits, depth // cores, layout.depthwise, order
            )
            assert mlw_codec.decode(bytearray(stream)) == mlw_codec.decode(arms)


@pytest.mark.parametrize("npu", [name for name in NPUS if "u85" in name])
def test_u85_layouts_round_trip(npu):
    for shape, traversal, bits, sparse, fast in itertools.product(SHAPES, Traversal, (8, 16), *[(False, True)] * 2):
        if traversal is not Traversal.DEPTHWISE or not (sparse or fast):
            weights = volume(shape, traversal) // 4
            weights[..., 1::2] *= not sparse
            layout = WeightLayout(npu, traversal, 16, bits, (2, 1), (2, 3), sparse=sparse, fast=fast)
            assert np.array_equal(decode_weights(encode_weights(weights, layout), weights.shape, layout), weights)


def layers(dtype):
    """A model whose layers each have their own kernel or depth, and the weights of each in OHWI."""
    builder = GraphBuilder(dtype)
    wide, narrow = builder.input((1, 12, 12, 136)), builder.input((1, 20, 20, 25))
    point = builder.input((1, 1, 1, 256))
    outputs = [
        builder.conv(wide, 80, 1),
        builder.conv(wide, 40, (1, 3), dilation=2),
        builder.conv(narrow, 16, 3, stride=2),
        builder.conv(narrow, 19, (9, 10)),
        builder.conv(narrow, 24, (5, 6), dilation=(1, 2)),
        builder.depthwise(narrow, (5, 4), stride=2),
        builder.depthwise(wide, (3, 9)),
        builder.conv(wide, 48, (2, 1)),
        builder.conv(narrow, 32, (3, 2)),
        builder.conv(point, 144, 1),
    ]
    weights = [operator.inputs[1] for operator in builder.graph.operators]
    for tensor in weights[7:9]:
        tensor.data = tensor.data * (np.arange(tensor.shape[3]) % 4 < 2)
    weights[9].data = weights[9].data // 32
    kinds = [operator.kind for operator in builder.graph.operators]
    volumes = [w.data.swapaxes(0, 3) if "DEPTHWISE" in kind else w.data for w, kind in zip(weights, kinds, strict=True)]
    return builder.build(*outputs), volumes


def channels(volumes):
    return {(v.shape[1:], channel.astype(np.int16).tobytes()) for v in volumes for channel in v}


@pytest.mark.parametrize("npu", NPUS)
@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_compiled_models_give_back_their_weights(npu, dtype):
    model, volumes = layers(dtype)
    shipped = shipped_weights(compile_for(npu, model))
    assert channels(decode_weights(*found) for found in shipped) == channels(volumes)
    assert any(layout.sparse for *_, layout in shipped) == ("u85" in npu)


def test_fast_streams_of_compiled_models_are_read_and_matched():
    builder = GraphBuilder()
    x = builder.input((1, 2, 2, 64))
    outputs = [builder.conv(builder.conv(x, 128, 1), 96, 3)]
    for operator, step in zip(builder.graph.operators, (64, 20), strict=True):
        operator.inputs[1].data = operator.inputs[1].data // step
    for npu in ("ethos-u85-256", "ethos-u85-1024", "ethos-u85-2048"):
        shipped = shipped_weights(compile_for(npu, builder.build(*outputs), memory_mode="Sram_Only"))
        decoded = [decode_weights(*found) for found in shipped]
        assert channels(decoded) == channels(operator.inputs[1].data for operator in builder.graph.operators)
        fast = [(streams, w, layout) for (streams, _, layout), w in zip(shipped, decoded, strict=True) if layout.fast]
        assert fast
        assert all(len(encode_weights(w, layout)[0]) == len(streams[0]) for streams, w, layout in fast)


def size_against_vela(compiled):
    shipped = shipped_weights(compiled)
    ours = [encode_weights(decode_weights(streams, shape, layout), layout) for streams, shape, layout in shipped]
    return sum(len(s) for streams in ours for s in streams) / sum(len(s) for streams, *_ in shipped for s in streams)


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-512", "ethos-u85-256"])
@pytest.mark.parametrize("name", ["mlperf_resnet8_int8", "mlperf_kws_int8", "mlperf_vww_int8", "mlperf_ad01_int8"])
def test_sizes_are_within_two_per_cent_of_velas(name, npu):
    assert size_against_vela(compile_for(npu, corpus_model(name))) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("name", corpus_names("precompiled/*.tflite"))
def test_streams_from_older_compilers_are_read(name):
    assert size_against_vela(corpus_file(f"precompiled/{name}.tflite").read_bytes()) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("npu", ["ethos-u55-256", "ethos-u85-256"])
def test_a_layer_is_priced_without_knowing_its_layout(npu):
    model = corpus_model("mlperf_resnet8_int8")
    weights = [op.inputs[1].values for op in read_model(model).graph.operators if op.kind == "CONV_2D"]
    shipped = sum(len(s) for streams, *_ in shipped_weights(compile_for(npu, model)) for s in streams)
    assert sum(encoded_bytes(w, npu) for w in weights) == pytest.approx(shipped, rel=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"npu": "ethos-u55-512"}, "Unknown NPU"),
        ({"ifm_bits": 32}, "8 or 16 bits"),
        ({"dilation": (1, 3)}, "1 or 2"),
        ({"ofm_block_depth": 12}, "multiple of 8"),
        ({"ofm_block_depth": 0}, "positive"),
        ({"traversal": "depthwise"}, "Traversal"),
        ({"fast": True}, "only the Ethos-U85"),
    ],
)
def test_impossible_layouts_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        replace(WeightLayout("ethos-u55-128"), **change)


def test_weights_must_suit_their_layout():
    dense, layout = np.ones((8, 1, 1, 8), np.int8), WeightLayout("ethos-u85-256")
    assert not is_sparse(dense)
    for weights, change in ((dense, {"sparse": True}), (dense, {"traversal": Traversal.DEPTHWISE}), (dense[0], {})):
        with pytest.raises(InputError):
            encode_weights(weights, replace(layout, **change))
    with pytest.raises(InputError, match="OHWI"):
        encoded_bytes(dense[0], layout.npu)
    with pytest.raises(StreamError, match="its operation takes"):
        decode_weights(encode_weights(dense, layout), (8, 3, 3, 8), layout)


def test_decoding_and_evaluating_do_not_import_numba():
    code = "import sys, npu_core.evaluate, npu_core.weights.codec; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
