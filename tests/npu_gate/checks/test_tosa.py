import subprocess

import pytest

from npu_core.support.errors import InputError
from npu_gate.cli import main
from tests.support.command import BIN
from tests.support.reports import judged
from tests.support.tosa import TosaBuilder, small_tosa


def gated(tosa, out=None, **settings):
    return judged(tosa, out, name="given.tosa", verify=True, **settings)


def test_a_tosa_graph_is_compiled_compared_and_can_be_compiled_again(tmp_path):
    report = gated(small_tosa(), tmp_path, search="vela", allocator="LinearAlloc")
    assert (report.passed, report.verification.status, report.provenance.source.format) == (True, "identical", "tosa")
    subprocess.run([BIN / "vela", "model.tosa", *report.compiler.arguments], cwd=tmp_path, check=True)
    assert (tmp_path / "output/model_vela.tflite").read_bytes() == (tmp_path / "model_vela.tflite").read_bytes()


def test_it_goes_through_the_stages_to_executorch(tmp_path):
    (tmp_path / "a.tosa").write_bytes(small_tosa())
    options = ["--target", "ethos-u85-256", "--runtime", "executorch", "--out", str(tmp_path / "out")]
    assert main(["compile", str(tmp_path / "a.tosa"), *options]) == 0
    assert main(["gate", str(tmp_path / "out")]) == 0 and (tmp_path / "out/model.pte").exists()


def test_a_graph_that_vela_compiles_wrongly_does_not_pass():
    """TOSA drops the high bits in a narrowing cast, and Vela's stream saturates."""
    builder = TosaBuilder()
    report = gated(builder.build(builder.add("CAST", [builder.rescale(builder.input(), "int32", 20)], None, "int8")))
    assert not report.passed and "differs from the TOSA specification" in report.violations[0].message


def test_a_transpose_from_nchw_is_costed_as_the_stream_does_it():
    builder = TosaBuilder()
    turned = builder.add("TRANSPOSE", [builder.input((1, 3, 32, 48))], (1, 32, 48, 3), None, ([0, 2, 3, 1],))
    report = gated(builder.build(turned))
    assert report.figures.cycles > 8 * 3 * 32 * 48 and report.estimate.method.startswith("Counted")


def test_what_cannot_be_done_with_tosa_is_refused():
    builder = TosaBuilder()
    with pytest.raises(InputError, match="Vela"):
        gated(builder.build(builder.add("BITWISE_XOR", [builder.input(), builder.input()])))
    with pytest.raises(InputError, match="--sparsity has no effect"):
        gated(small_tosa(), sparsity=0.5)
    with pytest.raises(InputError, match="damaged"):
        gated(small_tosa()[:500])
