import pytest

from npu_core.graph import Quantisation
from npu_core.schedule.rules.row_sums import ROW_SUMS
from tests.support.builder import GraphBuilder
from tests.support.rewriting import (
    on_npu,
    refusal,
)


def pools(zero_points):
    builder, outputs = GraphBuilder(), []
    for zero_point in zero_points:
        x = builder.input((1, 4, 4, 8))
        x.quantisation = Quantisation.of(0.03, zero_point)
        outputs.append(builder.pool("AVERAGE_POOL_2D", x, 4))
    return builder.build(*outputs)


def test_layers_that_differ_only_in_their_bias_each_keep_it():
    assert on_npu(ROW_SUMS, pools([-5, 17, 17, 90])).after.cpu_operators == 0


def test_vela_does_mix_them_up_otherwise(monkeypatch):
    monkeypatch.setattr("npu_core.schedule.rewriter.rule.separate_shared_weights", lambda *_: True)
    with pytest.raises(AssertionError, match="differences"):
        on_npu(ROW_SUMS, pools([-5, 17]))


def test_the_rule_gives_up_when_the_weights_cannot_grow():
    assert "mix up" in refusal(ROW_SUMS, pools(range(12)))
