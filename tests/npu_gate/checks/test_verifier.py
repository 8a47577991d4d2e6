from dataclasses import replace

import numpy as np
import pytest

from npu_core.estimate import Judge
from npu_core.target import resolve_target
from npu_core.vela import VelaOptions
from npu_gate.checks.verifier import Verifier, verify_compiled
from tests.support.builder import GraphBuilder
from tests.support.models import with_cpu_operator
from tests.support.tampering import NO_OPERATION, commands, overwrite, set_register


@pytest.fixture(scope="module")
def judge():
    return Judge(resolve_target("ethos-u55-128"))


def network(dense):
    b = GraphBuilder()
    x = b.conv(b.conv(b.input((1, 16, 16, 4)), 32), 8)
    return b.build(b.dense(b.reshape(x, (256, 8)), 64) if dense else x)


def with_file(candidate, compiled):
    return replace(candidate, build=replace(candidate.build, compiled=compiled))


def off_by_one(candidate):
    return with_file(candidate, set_register(candidate.build.compiled, "OFM_ZERO_POINT", lambda z: z ^ 1, -1))


def without_wait(candidate):
    file = candidate.build.compiled
    return with_file(candidate, overwrite(file, commands(file, "OP_DMA_WAIT")[0][0], NO_OPERATION))


@pytest.mark.parametrize(("dense", "status"), [(False, "identical"), (True, "differs")])
def test_a_build_may_be_as_far_from_the_reference_as_stock_but_no_further(judge, dense, status):
    model = network(dense)
    stock, other = judge.judge(model), judge.judge(model, VelaOptions("Size"))
    verifier = Verifier(model, enabled=True, compiler=judge.compiler)
    assert other.build.compiled != stock.build.compiled
    assert verifier.objection(other, stock) is None
    assert verifier.record(other).status == status
    assert ("FULLY_CONNECTED" in (verifier.record(other).cause or "")) == dense
    assert "further from the reference" in verifier.objection(off_by_one(other), stock)
    assert "OP_DMA_WAIT is missing" in verifier.objection(without_wait(stock), stock)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("damage", [off_by_one, without_wait])
def test_a_fault_or_an_unexplained_difference_is_faulty(judge, dense, damage):
    model = network(dense)
    assert Verifier(model, enabled=True).record(damage(judge.judge(model))).status == "faulty"


def test_even_the_stock_build_is_objected_to_when_it_is_miscompiled(judge):
    b = GraphBuilder(np.uint8)
    model = b.build(b.transpose(b.input((1, 7, 8, 3)), [0, 2, 1, 3]))
    stock = judge.judge(model)
    assert "TRANSPOSE" in Verifier(model, enabled=True).objection(stock, stock)


def test_memory_beyond_the_reported_figure_is_faulty(judge):
    model = network(False)
    candidate = judge.judge(model)
    understated = replace(candidate, figures=replace(candidate.figures, tensor_bytes=4096))
    record = Verifier(model, enabled=True).record(understated)
    assert record.status == "faulty" and "4,096 were reported" in record.summary


def test_the_report_says_what_was_not_done(judge):
    model = with_cpu_operator("CUSTOM", "Mystery")
    candidate = judge.judge(model)
    record = Verifier(model, enabled=True).record(candidate)
    assert (record.status, record.stood_in) == ("identical", ("Mystery",)) and "Mystery was not run" in record.summary
    assert "turned off" in Verifier(model, enabled=False).record(candidate).summary


def test_a_file_without_its_original_gets_the_checks_alone(judge):
    candidate = judge.judge(network(False))
    record = verify_compiled(candidate.build.compiled, candidate.figures)
    assert record.status == "checked" and "not compared" in record.summary
    assert verify_compiled(without_wait(candidate).build.compiled).status == "faulty"
