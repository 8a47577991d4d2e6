"""Seeded damage to files, and what the gate may do with the result."""

import numpy as np

import npu_gate
from npu_core.estimate import Judge
from npu_core.target import resolve_target
from npu_core.vela.compiled import read_compiled
from npu_gate import NpuGateError, Settings
from tests.support.models import classifier, labelled_samples, with_cpu_operator

KINDS = ("model", "compiled", "data")
TARGET = "ethos-u55-128"


def damaged(data, seed):
    random = np.random.default_rng(seed)
    if seed % 5 == 0:
        return data[: random.integers(len(data))]
    changed = bytearray(data)
    for position in random.integers(len(data), size=random.integers(1, 4)):
        changed[position] = random.choice(
            [0, 255, 127, random.integers(256), changed[position] ^ 1 << random.integers(8)]
        )
    return bytes(changed)


class Trials:
    """The models are tiny, so that most damage lands on structure and not on weights."""

    def __init__(self, folder):
        self.folder, self.judge = folder, Judge(resolve_target(TARGET))
        self.models = [classifier(channels=2, size=4), with_cpu_operator()]
        self.compiled = [self.judge.judge(model).build.compiled for model in self.models]
        np.savez_compressed(folder / "clean.npz", **labelled_samples(self.models[0], count=20))
        self.data = (folder / "clean.npz").read_bytes()
        self.accuracy = self._run(self.models[0], self.data).figures.accuracy

    def _run(self, model, data=None):
        (self.folder / "given.tflite").write_bytes(model)
        (self.folder / "given.npz").write_bytes(data or b"")
        evaluation = None if data is None else self.folder / "given.npz"
        settings = Settings.of(target=TARGET, search="off", cache=False, compile_timeout=20, evaluation=evaluation)
        return npu_gate.run(self.folder / "given.tflite", self.folder / "out", settings, check=False).report

    def attempt(self, kind, seed):
        """The outcome's name. Any other exception, or a pass with a wrong figure, is raised."""
        try:
            if kind == "data":
                report = self._run(self.models[0], damaged(self.data, seed))
                assert report.figures.accuracy == self.accuracy
            else:
                report = self._run(damaged((self.models if kind == "model" else self.compiled)[seed % 2], seed))
        except NpuGateError as error:
            assert not (self.folder / "out/report.json").exists()
            return "refused" if error.exit_status == 2 else "tool failed"
        if not report.passed:
            return "gate said no"
        shipped = (self.folder / "out/model_vela.tflite").read_bytes()
        compiled = read_compiled(shipped)
        assert report.figures.flash_bytes == len(shipped)
        assert report.figures.sram_bytes > max(call.scratch.nbytes for call in compiled.calls)
        assert report.verification.status != "not simulated" or report.figures.cpu_operators
        if kind == "model":
            build = self.judge.judge((self.folder / "out/model.tflite").read_bytes()).build
            assert report.figures.cycles is None or report.figures.cycles >= build.cycles > 0
            assert report.figures.sram_bytes > build.peak_bytes["Sram"]
        return "passed"
