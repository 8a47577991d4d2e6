"""Seeded damage to files of every format, and what the gate may do with the result."""

import json
from functools import cached_property

import numpy as np
from PIL import Image

import npu_gate
from npu_core.estimate import Judge
from npu_core.executorch.write import write_program
from npu_core.target import resolve_target
from npu_core.vela.compiled import read_compiled
from npu_gate import NpuGateError, Settings
from tests.support.models import classifier, labelled_samples, with_cpu_operator
from tests.support.onnx_models import small_classifier
from tests.support.programs import lowered
from tests.support.pt2_files import pt2_entries, zipped
from tests.support.tosa import small_tosa

KINDS = ("model", "compiled", "data", "onnx", "pt2", "pte", "tosa", "csv", "coco", "yaml")
TARGET = "ethos-u55-128"
_DECODER = "def decode(outputs):\n    return [[0, 0, 4, 4, 0.9, 0]]"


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
        self.samples = labelled_samples(self.models[0], count=20)

    def attempt(self, kind, seed):
        """The outcome's name; without a seed, for the whole file. Any other exception, or a wrong pass, is raised."""
        try:
            report = getattr(self, f"_{kind}")(lambda data: data if seed is None else damaged(data, seed), seed or 0)
        except NpuGateError as error:
            assert not (self.folder / "out/report.json").exists()
            return "refused" if error.exit_status == 2 else "tool failed"
        if not report.passed:
            return "gate said no"
        shipped = (self.folder / "out" / report.file).read_bytes()
        assert report.figures.flash_bytes == len(shipped) and report.verification.samples
        if report.runtime == "tflm":
            assert report.figures.sram_bytes > max(call.scratch.nbytes for call in read_compiled(shipped).calls)
        if kind == "model" and "--ignore-ops" not in report.compiler.arguments:
            build = self.judge.judge((self.folder / "out/model.tflite").read_bytes()).build
            assert report.figures.cycles is None or report.figures.cycles >= build.cycles > 0
            assert report.figures.sram_bytes > build.peak_bytes["Sram"]
        return "passed"

    def _saved(self, name, data):
        (self.folder / name).write_bytes(data)
        return self.folder / name

    def _run(self, model, name="given.tflite", **settings):
        settings = Settings.of(target=TARGET, search="off", cache=False, compile_timeout=20, **settings)
        return npu_gate.run(self._saved(name, model), self.folder / "out", settings, check=False).report

    def _model(self, damage, seed):
        return self._run(damage(self.models[seed % 2]))

    def _compiled(self, damage, seed):
        return self._run(damage(self.judge.judge(self.models[seed % 2]).build.compiled))

    def _pte(self, damage, _):
        return self._run(damage(write_program(lowered(self.models[0]))), "given.pte")

    def _tosa(self, damage, _):
        return self._run(damage(small_tosa()), "given.tosa")

    def _imported(self, data, name, *shape):
        np.save(self.folder / "calibration.npy", np.random.default_rng(0).normal(size=(40, *shape)))
        return self._run(data, name, calibration=self.folder / "calibration.npy")

    def _onnx(self, damage, _):
        return self._imported(
            damage(small_classifier(self.folder / "clean.onnx", 2).read_bytes()), "given.onnx", 3, 2, 2
        )

    def _pt2(self, damage, _):
        return self._imported(damage(zipped(self.folder / "clean.pt2", pt2_entries()).read_bytes()), "given.pt2", 3)

    def _data(self, damage, _):
        np.savez_compressed(self.folder / "clean.npz", **self.samples)
        data = self._saved("given.npz", damage((self.folder / "clean.npz").read_bytes()))
        report = self._run(self.models[0], evaluation=data)
        assert report.figures.accuracy == 100, "the archive's checksum protects the samples"
        return report

    def _csv(self, damage, _):
        rows = np.column_stack([self.samples["x"].reshape(20, -1), self.samples["y"]])
        lines = [",".join([*(f"v{n}" for n in range(48)), "label"]), *(",".join(f"{v:.4g}" for v in r) for r in rows)]
        return self._run(self.models[0], evaluation=self._saved("given.csv", damage("\n".join(lines).encode())))

    def _coco(self, damage, _):
        images = [{"id": n, "file_name": f"{n}.png", "width": 4, "height": 4} for n in range(12)]
        boxes = [{"id": n, "image_id": n, "category_id": 1, "bbox": [0, 0, 4, 4]} for n in range(12)]
        text = json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]})
        return self._run(self.models[0], evaluation=self._saved("given.json", damage(text.encode())), **self._detector)

    def _yaml(self, damage, _):
        data = self._saved("given.yaml", damage(b"train: images\nval: images\nnames:\n  0: cat\n"))
        return self._run(self.models[0], evaluation=data, **self._detector)

    @cached_property
    def _detector(self):
        """Writes labelled images, and gives the settings that make a detector of the first model."""
        for kind in ("images", "labels"):
            (self.folder / kind).mkdir()
        for n, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (12, 4, 4, 3), np.uint8)):
            Image.fromarray(pixels).save(self.folder / f"images/{n}.png")
            (self.folder / f"labels/{n}.txt").write_text("0 0.5 0.5 1 1")
        return {"head": f"{self._saved('head.py', _DECODER.encode())}:decode", "input_scale": "1/255"}
