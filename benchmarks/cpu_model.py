"""Compares the CPU cost model and the arena's estimate with TFLM and CMSIS-NN on the emulated Cortex-M55.

With --fit, it first fits the cost model's rates to generated operators. The corpus is kept out of the fit.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import linprog

from benchmarks._shared import corpus, header, row
from npu_core.estimate.cpu import RATES_FILE, cpu_instructions
from npu_core.estimate.cpu_work import work_of
from npu_core.estimate.runtime import arena_need
from npu_core.graph import read_model, write_model
from npu_core.vela.compiled import read_compiled
from npu_gate.firmware.kernels import OLDEST
from npu_gate.firmware.operators import objection
from tests.support.board import Bench
from tests.support.cpu_cases import CASES, TYPES, cpu_model

SAMPLES = 30
WHOLE_MODELS = (
    *(f"models/mlperf_{name}_int8" for name in ("kws", "resnet8", "vww", "ad01", "sww")),
    *(f"models/{name}" for name in ("arm_kws_micronet_m", "arm_rnnoise_int8", "tflm_micro_speech", "tflm_dtln")),
    *(f"models/{name}" for name in ("tflm_mnist_lstm_int8", "tflm_seanet_conv_int16x8", "tinyhar_cnn_attention")),
    *(f"models/{name}" for name in ("mltk_magic_wand", "mltk_kws_tenet_pacman", "yolo_fastest_192_face_v4")),
    *(f"float/mlperf_{name}_float" for name in ("resnet8", "ad01")),
)


def is_accepted(model):
    return not any(objection(operator, OLDEST) for operator in read_model(model).graph.operators)


def measure(bench):
    """By kernel and types, the amounts of work and the instructions of each generated operator."""
    samples = defaultdict(list)
    for name in CASES:
        for dtype in TYPES:
            seeds = [seed for seed in range(SAMPLES) if is_accepted(cpu_model(name, dtype, [seed]))]
            if not seeds:
                continue
            model = cpu_model(name, dtype, seeds)
            transcript = bench.run(model)
            if transcript.failure:
                print(f"Left out: {name} in {dtype}. {transcript.failure}")
                continue
            for operator, count in zip(read_model(model).graph.operators, transcript.instructions, strict=True):
                work = work_of(operator, operator.label)
                samples[work.kernel, work.types].append((*work.amounts, count))
    return samples


def fit(samples):
    """The rates with the least relative error that put no sample below its count. Large samples weigh more."""
    table = defaultdict(dict)
    for (kernel, types), found in sorted(samples.items()):
        found = np.array(found, float)
        relative = found[:, :-1] / found[:, -1:]
        result = linprog(np.sqrt(found[:, -1]) @ relative, A_ub=-relative, b_ub=-np.ones(len(found)))
        table[kernel][types] = [float(f"{rate * 1.005:.3g}") for rate in result.x]
    lines = ",\n".join(f" {json.dumps(kernel)}: {json.dumps(rates)}" for kernel, rates in table.items())
    RATES_FILE.write_text(f"{{\n{lines}\n}}\n")


def compare(bench):
    header("Model, wholly on the CPU", "Instructions", "Estimate ÷ measured", "Least arena", "Estimate − least")
    for name in WHOLE_MODELS:
        model = write_model(read_model((corpus() / f"{name}.tflite").read_bytes()))
        transcript, parsed = bench.run(model), read_compiled(model)
        if transcript.failure:
            row(Path(name).name, transcript.failure, "", "", "")
            continue
        measured, least = sum(transcript.instructions), transcript.least_arena_bytes
        estimate = sum(cpu_instructions(operator) for operator in parsed.model.graph.operators)
        spare = arena_need(parsed).arena_bytes - least
        row(Path(name).name, f"{measured:,}", f"{estimate / measured:.2f}", f"{least:,}", spare)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true", help=f"write {RATES_FILE.name} anew")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        if arguments.fit:
            fit(measure(bench))
        compare(bench)


if __name__ == "__main__":
    main()
