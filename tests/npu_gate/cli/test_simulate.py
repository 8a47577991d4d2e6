import numpy as np
import pytest

from npu_core.graph import read_model
from npu_core.graph.compare import probes_for
from npu_core.graph.reference import ReferenceRunner
from npu_gate.cli import main
from tests.support.command import npu_gate
from tests.support.operators import build_cases
from tests.support.tampering import NO_OPERATION, commands, compiled, overwrite

MODEL = build_cases(["logistic", "max_pool_2d"])
INPUTS = probes_for(read_model(MODEL).graph, 3)
RUN = ["simulate", "m.tflite", "--input", "in.npz", "--output", "out.npz"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tflite").write_bytes(compiled(MODEL))
    np.savez("in.npz", input_0=INPUTS[0], input_1=INPUTS[1])
    return tmp_path


def test_outputs_are_written_by_position():
    done = npu_gate(*RUN)
    assert done.returncode == 0 and "3 samples on ethos-u55-128" in done.stdout
    with np.load("out.npz") as outputs:
        assert outputs.files == ["output_0", "output_1"]
        for name, expected in zip(outputs.files, ReferenceRunner(MODEL).run(INPUTS), strict=True):
            np.testing.assert_array_equal(outputs[name], expected, strict=True)


@pytest.mark.parametrize(("words", "expected"), [([], "pool max"), (["registers"], "OP_POOL")])
def test_listing(words, expected, capsys):
    assert main(["simulate", "m.tflite", "--list", *words]) == 0
    assert expected in capsys.readouterr().out


def remove_wait(folder):
    file = compiled(MODEL)
    (folder / "m.tflite").write_bytes(overwrite(file, commands(file, "OP_DMA_WAIT")[0][0], NO_OPERATION))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda _: np.savez("in.npz", x=INPUTS[0]), "must hold the arrays ['input_0', 'input_1']"),
        (lambda _: np.savez("in.npz", input_0=INPUTS[0] / 2, input_1=INPUTS[1]), "must be int8"),
        (lambda _: np.savez("in.npz", input_0=INPUTS[0][:2], input_1=INPUTS[1]), "different numbers of samples"),
        (lambda _: np.savez("in.npz", input_0=np.array([{}]), input_1=INPUTS[1]), "cannot be read"),
        (lambda folder: (folder / "in.npz").write_text("x"), "cannot be read"),
        (lambda folder: (folder / "in.npz").unlink(), "cannot be read"),
        (remove_wait, "OP_DMA_WAIT is missing"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(spoil, message, folder, capsys):
    spoil(folder)
    assert main(RUN) == 2
    assert message in capsys.readouterr().err
    assert not (folder / "out.npz").exists()


@pytest.mark.parametrize("words", [RUN[:4], [*RUN, "--list"], [*RUN[:5], "in.npz"]])
def test_bad_usage(words, folder):
    before = (folder / "in.npz").read_bytes()
    assert main(words) == 2
    assert (folder / "in.npz").read_bytes() == before
