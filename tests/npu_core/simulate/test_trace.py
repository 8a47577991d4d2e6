import numpy as np
import pytest

from npu_core.graph import read_model
from npu_core.simulate.trace import trace
from npu_core.simulate.verify import Difference, probes, verify
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_model, corpus_names
from tests.support.tampering import compiled


def explain(model, npu="u55-128", spoil=lambda outputs: outputs):
    inputs = probes(read_model(model).graph)
    result = verify(model, compiled(model, npu), inputs)
    assert result.ran, result
    return result, None if result.identical else trace(model, spoil(result.outputs), inputs, lambda m: compiled(m, npu))


def rounds_apart():
    b = GraphBuilder()
    x = b.reshape(b.conv(b.input((1, 16, 16, 4)), 8), (256, 8))
    return b.build(b.unary("RELU", b.dense(x, 64)))


def test_a_difference_is_charged_to_the_operator_where_it_arises():
    result, found = explain(rounds_apart())
    assert not result.identical and found.explained
    assert [(cause.index, cause.kind, cause.difference.largest) for cause in found.causes] == [
        (2, "FULLY_CONNECTED", 1)
    ]
    assert "fully connected as a 1x1 convolution" in str(found)


def test_outputs_that_the_compiler_does_not_give_are_not_explained():
    _, found = explain(rounds_apart(), spoil=lambda outputs: [outputs[0] ^ 1])
    assert found.causes and not found.reproduced and not found.explained


def test_a_miscompiled_operator_is_named_and_not_excused():
    """Vela 5.2 clips an unsigned TRANSPOSE to 127 on U55 and U65."""
    b = GraphBuilder(np.uint8)
    _, found = explain(b.build(b.transpose(b.conv(b.input((1, 7, 8, 3)), 8), [0, 2, 1, 3])))
    assert found.reproduced and not found.explained
    assert "TRANSPOSE 'transpose_1' (operator 1)" in str(found) and "no known lowering" in str(found)


def test_a_miscompiled_operator_that_only_moves_data_is_named_in_the_middle_of_a_model():
    b = GraphBuilder(np.uint8)
    _, found = explain(b.build(b.conv(b.transpose(b.conv(b.input((1, 7, 8, 3)), 8), [0, 2, 1, 3]), 4)))
    assert not found.explained and "TRANSPOSE" in str(found)


def test_differences_do_not_wrap_and_nans_agree():
    extremes = Difference.between("t", np.array([[-128, 0]], np.int8), np.array([[127, 0]], np.int8))
    assert (extremes.largest, extremes.mean, extremes.share) == (255, 127.5, 0.5)
    assert Difference.between("t", np.array([[np.nan, 1]]), np.array([[np.nan, np.nan]])).share == 0.5


@pytest.mark.integration
@pytest.mark.parametrize("name", corpus_names())
def test_each_real_model_is_identical_or_explained(name):
    """The benchmark runs every model on all three families; here each takes one, in turn."""
    npu = ("u55-128", "u65-512", "u85-256")[corpus_names().index(name) % 3]
    result, found = explain(corpus_model(name), npu)
    assert result.identical or found.explained, found


def test_a_miscompiled_fusion_is_found_by_bisection():
    """On U55, Vela 5.2 gives a half-pixel resize the depth of the concatenation that it writes into."""
    b = GraphBuilder()
    x = b.conv(b.input((1, 8, 8, 3)), 16)
    wide = b.resize(x, 2, "BILINEAR", half_pixel=True)
    other = b.transpose_conv(x, 16)
    other.quantisation = x.q
    _, found = explain(b.build(b.conv(b.concatenate([other, wide]), 4)))
    assert not found.explained
    assert "CONCATENATION" in str(found) and "RESIZE_BILINEAR" in str(found)
