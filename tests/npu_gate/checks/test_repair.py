import numpy as np
import pytest

from npu_core.estimate import Judge
from npu_core.graph.compare import same_outputs
from npu_core.graph.options import make_options
from npu_core.simulate.equivalence import Standing
from npu_core.support.errors import InputError
from npu_core.target import resolve_target
from npu_core.vela import VelaRejection
from npu_gate.checks.repair import sound_start
from npu_gate.checks.verifier import Verifier
from tests.support.builder import GraphBuilder
from tests.support.chains import LINKS, chain_model
from tests.support.operators import build_cases, plain


def unsigned_transpose():
    b = GraphBuilder(np.uint8)
    return b.build(b.transpose(b.conv(b.input((1, 7, 8, 3)), 8), [0, 2, 1, 3]))


def mirrored_channels(mode=0):
    b = GraphBuilder()
    x, widths = b.conv(b.input((1, 5, 6, 3)), 7), [(0, 0), (1, 2), (0, 0), (2, 3)]
    return b.build(
        b.operator("MIRROR_PAD", [x, b.integers(widths)], (1, 8, 6, 12), make_options("MirrorPad", mode=mode), x.q)
    )


def sum_of_axes():
    b = GraphBuilder()
    return b.build(b.operator("SUM", [b.input((1, 2, 30, 3)), b.integers([-1, 1])], (1, 30), make_options("Reducer")))


def bilinear_part():
    b = GraphBuilder()
    x = b.conv(b.input((1, 8, 8, 3)), 16)
    wide, other = b.resize(x, 2, "BILINEAR", half_pixel=True), b.transpose_conv(x, 16)
    other.quantisation = x.q
    return b.build(b.concatenate([other, wide]))


def slices_into_transposed_convolutions():
    b = GraphBuilder()
    x = b.input((1, 12, 8, 6))
    for _ in range(2):
        x = b.transpose_conv(b.slice(x, (0, 3, 0, 1), (1, x.shape[1] - 3, x.shape[2] - 2, 4)), 6, 4, 1)
    return b.build(x)


def threshold():
    b = GraphBuilder()
    x = b.conv(b.input((1, 6, 6, 3)), 8)
    return b.build(plain(b, "LESS", [x, b.constant((1,))], x.shape, bool))


def repaired(model, npu="u55-128", enabled=True):
    judge = Judge(resolve_target(f"ethos-{npu}"))
    start = sound_start(Verifier(model, enabled=enabled, compiler=judge.compiler), judge)
    candidate = start.credited(start.judge.judge(start.model))
    assert same_outputs(model, start.model)
    assert Verifier(model, enabled=True, compiler=judge.compiler).confirm(candidate).status in ("identical", "differs")
    return candidate


def stock_standing(model, npu="u55-128"):
    judge = Judge(resolve_target(f"ethos-{npu}"))
    return Verifier(model, enabled=True, compiler=judge.compiler).outcome(judge.judge(model)).standing


@pytest.mark.parametrize(
    ("model", "npu", "name"),
    [
        (unsigned_transpose(), "u55-128", "signed_transpose"),
        (unsigned_transpose(), "u65-256", "signed_transpose"),
        (mirrored_channels(0), "u55-128", "mirrored_channels"),
        (mirrored_channels(1), "u85-256", "mirrored_channels"),
        (sum_of_axes(), "u65-256", "one_summed_axis"),
        (bilinear_part(), "u55-128", "bilinear_barrier"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_known_fault_is_avoided_even_without_verification(model, npu, name):
    assert stock_standing(model, npu) is Standing.FAULTY
    candidate = repaired(model, npu, enabled=False)
    assert [rewrite.name for rewrite in candidate.rewrites] == [name] and not candidate.figures.cpu_operators


@pytest.mark.parametrize("model", [unsigned_transpose(), bilinear_part()], ids=["transpose", "bilinear"])
def test_an_npu_without_the_fault_gets_the_model_as_it_is(model):
    assert repaired(model, "u85-256").build.model == model


def test_faults_that_the_simulator_finds_get_barriers_one_after_another():
    candidate = repaired(slices_into_transposed_convolutions())
    assert [rewrite.name for rewrite in candidate.rewrites] == ["barrier"] * 2 and not candidate.figures.cpu_operators


def test_an_operator_that_crashes_vela_is_named_and_is_not_worth_a_retry():
    with pytest.raises(VelaRejection) as raised:
        repaired(threshold())
    error = raised.value.located()
    assert raised.value.exit_status == error.exit_status == 2 and "LESS 'less_1' (operator 1" in str(error)


def test_an_operator_that_crashes_vela_is_left_on_the_cpu():
    assert repaired(build_cases(["prelu"], np.uint8)).build.options.on_cpu == ("PRELU",)


def test_a_failed_check_is_traced_to_its_operator_and_avoided():
    """On U85, Vela 5.2 lets a GATHER overwrite its own indices."""
    model = build_cases(["gather"] * 5, seed=1)
    assert stock_standing(model, "u85-256") is Standing.FAULTY
    assert "GATHER" in repaired(model, "u85-256").rewrites[0].description


def test_a_fault_with_no_way_round_is_refused():
    """Vela 5.2 cuts the multiplier of a 16-bit layer with a 32-bit bias short on U85."""
    b = GraphBuilder(np.int16)
    y = b.dense(b.input((8, 128)), 22)
    inputs = b.graph.operators[-1].inputs
    inputs[2] = inputs[2].derive("narrow", data=inputs[2].values.astype(np.int32))
    with pytest.raises(InputError, match=r"is wrong.*FULLY_CONNECTED"):
        repaired(b.build(y), "u85-256")


@pytest.mark.parametrize("seed", range(18))
def test_any_chain_of_operators_ends_in_a_proved_build(seed):
    names = np.random.default_rng(seed).choice(sorted(LINKS), 4)
    repaired(chain_model(names, seed=seed), ("u55-32", "u65-512", "u85-256")[seed % 3])
