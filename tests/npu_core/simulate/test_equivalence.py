import numpy as np
import pytest

from npu_core.graph import ABSENT, Quantisation, read_model, write_model
from npu_core.graph.options import make_options
from npu_core.simulate import Simulator, Unsupported
from npu_core.simulate.equivalence import Equivalence, Standing
from npu_core.simulate.lowerings import LOWERINGS
from npu_core.simulate.probes import probes
from npu_core.simulate.verify import Difference
from npu_core.target.npu import NPUS
from npu_core.vela import VelaError
from tests.support.builder import GraphBuilder
from tests.support.corpus import corpus_model, corpus_names
from tests.support.exports import fused_lstm
from tests.support.operators import CASES
from tests.support.tampering import compiled, set_register


def check(model, npu="u55-128", file=None, vela=None, **given):
    checker = Equivalence(model, probes(read_model(model).graph))
    return checker.check(file or compiled(model, npu), vela or (lambda part: compiled(part, npu)), **given)


def summed(b, x):
    """A SUM over one axis, which the NPU rounds its own way."""
    y = b.operator("SUM", [x, b.integers([1])], (1, 1, *x.shape[2:]), make_options("Reducer", keepDims=True))
    y.quantisation = Quantisation.of(y.q.scale * 3, y.q.zero_point)
    return y


def rounds_twice(dtype=np.int8, then=lambda b, x: x):
    b = GraphBuilder(dtype)
    x = b.reshape(b.conv(summed(b, b.input((1, 8, 24, 8))), 16), (1, 6, 4, 16))
    return b.build(b.conv(then(b, b.conv(b.resize(summed(b, x), 4), 8)), 8))


def attention(b):
    """Scores as the converter writes them for YOLO11: products of two run-time tensors, a head at a time."""
    heads = []
    for _ in range(2):
        queries, keys = b.input((24, 16)), b.transpose(b.input((16, 24)), [1, 0])
        q = Quantisation.of(0.11, -13)
        heads.append(
            b.operator("FULLY_CONNECTED", [queries, keys, ABSENT], (24, 24), make_options("FullyConnected"), q)
        )
    scores = b.operator("PACK", heads, (2, 24, 24), make_options("Pack", valuesCount=2), heads[0].q)
    weights = b.unary("SOFTMAX", b.binary("MUL", scores, b.constant((1,))))
    return b.operator("BATCH_MATMUL", [weights, b.input((2, 24, 16))], (2, 24, 16), make_options("BatchMatMul"))


@pytest.mark.parametrize("npu", [name.removeprefix("ethos-") for name in NPUS])
def test_attention_is_proved_on_every_npu(npu):
    b = GraphBuilder()
    assert check(b.build(attention(b)), npu).standing is Standing.AS_TFLM


def test_an_lstm_has_no_excuse():
    model = fused_lstm()
    assert check(model).standing is Standing.AS_TFLM
    wrong = set_register(compiled(model), "OFM_ZERO_POINT", lambda zero: zero ^ 2, -1)
    assert check(model, file=wrong).standing is Standing.FAULTY


def test_velas_lstm_may_round_its_own_way_but_not_cut_the_clip_to_a_whole_number():
    assert check(fused_lstm(seed=6, batch=32, time_major=True, units=64)).standing is Standing.ROUNDED
    assert check(fused_lstm(clip=0.5)).standing is Standing.FAULTY


@pytest.mark.parametrize("known", [True, False])
def test_rounding_is_charged_to_the_operators_where_it_arises(known, monkeypatch):
    if not known:
        monkeypatch.delitem(LOWERINGS, "SUM")
    outcome = check(rounds_twice())
    assert outcome.standing is Standing.ROUNDED
    found = [(cause.index, cause.kind, cause.difference.largest) for cause in outcome.trace.causes]
    assert found == [(0, "SUM", 1), (3, "SUM", 1)]


@pytest.mark.parametrize("known", [True, False])
def test_a_miscompilation_cannot_hide_behind_rounding(known, monkeypatch):
    """Vela 5.2 clips an unsigned TRANSPOSE to 127 on U55 and U65."""
    if not known:
        monkeypatch.delitem(LOWERINGS, "SUM")
    outcome = check(rounds_twice(np.uint8, lambda b, x: b.transpose(x, [0, 2, 1, 3])))
    assert outcome.standing is Standing.FAULTY and outcome.trace.miscompiled.kind == "TRANSPOSE"


def test_outputs_that_the_compiler_does_not_give_are_not_explained():
    model = rounds_twice()
    outcome = check(model, file=set_register(compiled(model), "OFM_ZERO_POINT", lambda zero: zero ^ 1, -1))
    assert outcome.standing is Standing.FAULTY and "does not give these outputs" in str(outcome.trace)


def test_a_step_in_every_value_is_not_rounding():
    b = GraphBuilder()
    model = b.build(b.conv(b.input((1, 8, 8, 4)), 8))

    def biased(part):
        return set_register(compiled(part), "OFM_ZERO_POINT", lambda zero: zero ^ 1)

    assert check(model, file=biased(model), vela=biased).standing is Standing.FAULTY


def test_a_failure_of_the_tracer_is_no_verdict():
    def broken(part):
        raise VelaError("Vela did not finish.")

    outcome = check(rounds_twice(), vela=broken)
    assert outcome.standing is Standing.UNEXPLAINED and "did not finish" in str(outcome.trace)


def test_a_miscompiled_fusion_is_found_by_bisection():
    """On U55, Vela 5.2 gives a half-pixel resize the depth of the concatenation that it writes into."""
    b = GraphBuilder()
    x = b.conv(b.input((1, 8, 8, 3)), 16)
    wide, other = b.resize(x, 2, "BILINEAR", half_pixel=True), b.transpose_conv(x, 16)
    other.quantisation = x.q
    outcome = check(b.build(b.conv(b.concatenate([other, wide]), 4)))
    assert outcome.standing is Standing.FAULTY
    assert "CONCATENATION" in str(outcome.trace) and "RESIZE_BILINEAR" in str(outcome.trace)


@pytest.mark.parametrize("place", ["before", "after", "beside"])
def test_a_custom_operator_hides_nothing(place):
    def model(order):
        b = GraphBuilder(np.uint8)

        def custom(x):
            y = b.operator("CUSTOM", [x], x.shape)
            b.graph.operators[-1].custom_code = "Mystery"
            return y

        x = b.conv(b.input((1, 8, 8, 3)), 8)
        y = b.conv(b.transpose(custom(x) if place == "before" else x, order), 8)
        return b.build(*{"before": [y], "beside": [y, custom(x)]}.get(place) or [b.conv(custom(y), 4)])

    assert check(model([0, 1, 2, 3])).standing is Standing.IDENTICAL
    assert check(model([0, 2, 1, 3])).trace.miscompiled.kind == "TRANSPOSE"
    with pytest.raises(Unsupported, match="Mystery"):
        Simulator(compiled(model([0, 1, 2, 3]))).run(probes(read_model(model([0, 1, 2, 3])).graph))


@pytest.mark.parametrize(("npu", "standing"), [("u55-128", Standing.FAULTY), ("u85-256", Standing.IDENTICAL)])
def test_an_output_that_never_changes_hides_nothing(npu, standing):
    b = GraphBuilder(np.uint8)
    logits = b.conv(b.transpose(b.conv(b.input((1, 6, 6, 3)), 8), [0, 2, 1, 3]), 2, 6, padding="VALID")
    bias = b.graph.operators[-1].inputs[2]
    bias.data = np.round(np.array([50, -50]) / bias.q.scale).astype(np.int32)
    outcome = check(b.build(CASES["arg_max"](b, logits)), npu)
    assert outcome.run.identical and outcome.standing is standing


def test_a_build_of_an_inexact_rewrite_is_faulty():
    source = rounds_twice()
    rewritten = read_model(source)
    bias = rewritten.graph.operators[-1].inputs[2]
    bias.data = bias.values + 500
    rewritten = write_model(rewritten)
    assert check(rewritten).standing is Standing.ROUNDED
    outcome = check(source, file=compiled(rewritten), rewritten=rewritten)
    assert outcome.standing is Standing.FAULTY and "before the rewrites" in outcome.run.fault


def test_the_same_bytes_under_another_scale_are_faulty():
    b = GraphBuilder()
    x = b.conv(b.input((1, 4, 4, 2)), 4)
    source = b.build(x)
    file = read_model(compiled(source))
    file.graph.outputs[0].quantisation = Quantisation.of(2 * x.q.scale, x.q.zero_point)
    assert "another scale" in check(source, file=write_model(file)).run.fault


def test_differences_do_not_wrap_and_nans_agree():
    extremes = Difference.between("t", np.array([[-128, 0]], np.int8), np.array([[127, 0]], np.int8))
    assert (extremes.largest, extremes.mean, extremes.share) == (255, 127.5, 0.5)
    assert Difference.between("t", np.array([[np.nan, 1]]), np.array([[np.nan, np.nan]])).share == 0.5


@pytest.mark.integration
@pytest.mark.parametrize("name", corpus_names())
def test_each_real_model_is_proved(name):
    """The benchmark runs every model on all three families; here each takes one, in turn."""
    npu = ("u55-128", "u65-512", "u85-256")[corpus_names().index(name) % 3]
    assert check(corpus_model(name), npu).standing.is_proved
