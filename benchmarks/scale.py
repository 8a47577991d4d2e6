"""Time and memory of `npu-gate run` at ten times the usual depth, weights and data."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks._shared import BIN, header, row, timed
from tests.support.builder import GraphBuilder
from tests.support.onnx_models import OnnxBuilder


def network(blocks=15, channels=32, size=32):
    builder = GraphBuilder()
    x = builder.conv(builder.input((1, size, size, 3)), channels, stride=2)
    for _ in range(blocks):
        x = builder.binary("ADD", x, builder.conv(builder.depthwise(x, activation="RELU"), channels, kernel=1))
    return builder.build(builder.dense(builder.mean(x), 10))


def main():
    header("Input", "Options", "Usual", "Ten times")
    with tempfile.TemporaryDirectory() as name:
        model, data = Path(name, "model.tflite"), Path(name, "samples.npy")

        def run(content, *options, samples=0):
            model.write_bytes(content)
            if samples:  # for timing only
                np.save(data, np.random.default_rng(0).standard_normal((samples, 32, 32, 3), np.float32))
            timing = timed(BIN / "npu-gate", "run", model, "--target", "ethos-u55-256", *options)
            assert timing.status in (0, 3), timing.said
            return f"{timing.wall_s:.1f} s, {timing.peak_mb:.0f} MB"

        for options in ("--search off", "--minimise sram"):
            row("48 operators", f"`{options}`", *(run(network(blocks), *options.split()) for blocks in (15, 150)))
            row("0.4 million weights", f"`{options}`", *(run(network(6, c, 16), *options.split()) for c in (256, 816)))
        options = ("--search", "off", "--calibration", data, "--evaluation", data, "--sparsity", 0.3)
        row(
            "2,000 samples",
            "`--search off --sparsity 0.3`",
            *(run(network(3), *options, samples=n) for n in (2000, 20000)),
        )

        def from_table(count):
            values = np.random.default_rng(0).standard_normal((count, 8 * 8 * 3))
            np.savetxt(table := Path(name, "samples.csv"), values, "%.3f", ",")
            return run(network(1, size=8), "--search", "off", "--evaluation", table)

        def from_onnx(blocks):
            b = OnnxBuilder()
            x = b.conv(b.input([1, 3, 32, 32], "images"), 3, 32, stride=2)
            for _ in range(blocks):
                x = b.Add(x, b.Tanh(b.conv(x, 32, 32)))
            options = ("--search", "off", "--calibration", data, "--skip-repairs", "all")
            return run(b.save(Path(name, "model.onnx"), x).read_bytes(), *options, samples=100)

        row("2,000 rows of CSV", "`--search off`", from_table(2000), from_table(20000))
        row("46 ONNX nodes", "`--search off --skip-repairs all`", from_onnx(15), from_onnx(150))


if __name__ == "__main__":
    main()
