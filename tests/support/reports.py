"""Real reports, of real builds."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import npu_gate
from npu_core.graph import read_model, write_model
from npu_gate.report.model import Advice, Baseline, Change, Moment
from tests.support.models import classifier, labelled_samples, with_cpu_operator

AWKWARD = '</title></svg><script>alert(1)</script><img src=x onerror="alert(1)">&amp;\x1b[2J\u202e*/ \\ ??/ é\n%s`'


def judged(model, out=None, *, name="given.tflite", **settings):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(model)
        chosen = npu_gate.Settings.of(**{"target": "ethos-u55-128", "search": "off", "verify": False} | settings)
        return npu_gate.run(Path(folder, name), out or Path(folder, "out"), chosen, check=False).report


def renamed(model, prefix=AWKWARD):
    parsed = read_model(model)
    for index, tensor in enumerate(parsed.graph.tensors()):
        tensor.name = f"{prefix}{index}"
    return write_model(parsed)


@cache
def awkward_report():
    """It fails three budgets, and every name in it is markup."""
    return judged(renamed(with_cpu_operator()), name="<b>&.tflite", max_sram=900, max_cpu_operators=0, max_cycles=10)


@cache
def full_report():
    """It passes, and has every section."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "samples.npz")
        np.savez(data, **labelled_samples(classifier(), 40))
        report = judged(classifier(), search="vela", evaluation=data, clusters=32, min_accuracy=10, max_latency="1ms")
    changes = (Change(figure="sram_bytes", before=2 * report.figures.sram_bytes, after=report.figures.sram_bytes),)
    baseline = Baseline(location="releases", version="v3", changes=changes, differences=("Another compiler.",))
    return report.model_copy(update={"baseline": baseline, "advice": (Advice(text="Use `this`.", measured=True),)})


def deepened(report, count):
    """With `count` layers, of which one in the middle is the slowest and needs the most memory."""
    first = report.layers[0]
    layers = [
        first.model_copy(update={"name": f"block_{i}/conv", "cycles": 900 + i % 97, "compute_cycles": 500})
        for i in range(count)
    ]
    layers[count // 2 + 1] = first.model_copy(update={"name": "needle", "cycles": 9000, "sram_bytes": 10**5})
    timeline = tuple(Moment(layer=layer.name, sram_bytes=layer.sram_bytes) for layer in layers)
    return report.model_copy(
        update={"layers": tuple(layers), "memory": report.memory.model_copy(update={"timeline": timeline})}
    )
