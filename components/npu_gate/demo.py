"""A small convolutional network for scikit-learn's handwritten digits, trained here and taken through every stage."""

import io
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu_core.graph import Array, Graph, Model, Operator, Tensor, write_model
from npu_core.graph.options import ACTIVATIONS, PADDINGS, make_options
from npu_core.support.errors import require_extra
from npu_gate.pipeline.run import Outcome, run
from npu_gate.settings import Settings
from npu_gate.workspace.output import write_whole

log = logging.getLogger(__name__)

#: Output channels, height, width and input channels. The last kernel covers its whole input: it is a dense layer.
_KERNELS = ((16, 3, 3, 1), (32, 3, 3, 16), (10, 4, 4, 32))
_EPOCHS, _BATCH, _LEARNING_RATE, _MOMENTUM = 12, 32, 0.05, 0.9
_EVALUATION_SAMPLES = 600

DEMO_SETTINGS = {
    "target": "ethos-u55-128",
    "sparsity": 0.3,
    "clusters": 32,
    "max_sram": "16KiB",
    "max_flash": "16KiB",
    "max_cpu_operators": 0,
    "min_accuracy": 95,
    "max_accuracy_drop": 2,
}


@dataclass(frozen=True)
class Trained:
    """A float .tflite model and labelled data for it, which needs no input scale."""

    model: Path
    calibration: Path
    evaluation: Path


def run_demo(out: Path) -> Outcome:
    """Trains into `out`/trained, builds into `out`/build, and publishes to `out`/registry if the gate passes."""
    trained = train_digits(out / "trained")
    settings = Settings.of(
        **DEMO_SETTINGS, calibration=trained.calibration, evaluation=trained.evaluation, publish=out / "registry"
    )
    return run(trained.model, out / "build", settings, check=False)


def train_digits(folder: str | Path) -> Trained:
    """Writes digits.tflite, the samples that it was trained on as calibration.npz, and the rest as evaluation.npz."""
    require_extra("demo", "sklearn", "The demo")
    from sklearn.datasets import load_digits

    trained = Trained(*(Path(folder, name) for name in ("digits.tflite", "calibration.npz", "evaluation.npz")))
    digits, random = load_digits(), np.random.default_rng(0)
    images, labels = (digits.images[..., None] / 16).astype(np.float32), digits.target
    held_out, seen = np.split(random.permutation(len(labels)), [_EVALUATION_SAMPLES])
    log.info("Training a small network on %d handwritten digits", len(seen))
    write_whole(trained.model, _as_tflite(*_train(images[seen], labels[seen], random)))
    for path, chosen in ((trained.calibration, seen), (trained.evaluation, held_out)):
        np.savez_compressed(content := io.BytesIO(), x=images[chosen], y=labels[chosen])
        write_whole(path, content.getvalue())
    return trained


def _train(images: Array, labels: Array, random: np.random.Generator) -> tuple[list[Array], list[Array]]:
    """Gradient descent with momentum on the cross-entropy, at a rate that falls to zero."""
    kernels = [random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32) for shape in _KERNELS]
    biases = [np.zeros(shape[0], np.float32) for shape in _KERNELS]
    velocities = [np.zeros_like(values) for values in kernels + biases]
    for epoch in range(_EPOCHS):
        for batch in np.array_split(random.permutation(len(labels)), len(labels) // _BATCH):
            gradients = _gradients(kernels, biases, images[batch], labels[batch])
            for values, velocity, gradient in zip(kernels + biases, velocities, gradients, strict=True):
                velocity[...] = _MOMENTUM * velocity + gradient
                values -= _LEARNING_RATE * (1 - epoch / _EPOCHS) * velocity
    return kernels, biases


def _windows(x: Array, kernel: Array) -> Array:
    """Samples × rows × columns × the values under the kernel, in the kernel's order."""
    return sliding_window_view(x, kernel.shape[1:], axis=(1, 2, 3))[:, :, :, 0]


def _gradients(kernels: list[Array], biases: list[Array], x: Array, labels: Array) -> list[Array]:
    inputs = []
    for kernel, bias in zip(kernels, biases, strict=True):
        inputs.append(np.maximum(x, 0))
        x = np.tensordot(_windows(inputs[-1], kernel), kernel, ((3, 4, 5), (1, 2, 3))) + bias
    error = np.exp(x - x.max(axis=3, keepdims=True))
    error /= error.sum(axis=3, keepdims=True)
    error[np.arange(len(labels)), 0, 0, labels] -= 1
    error /= len(labels)
    of_kernels, of_biases = [], []
    for kernel, x in zip(kernels[::-1], inputs[::-1], strict=True):
        of_kernels.append(np.tensordot(error, _windows(x, kernel), ((0, 1, 2), (0, 1, 2))))
        of_biases.append(error.sum(axis=(0, 1, 2)))
        before, (rows, columns) = np.zeros_like(x), error.shape[1:3]
        for row, column in np.ndindex(kernel.shape[1:3]):
            before[:, row : row + rows, column : column + columns] += error @ kernel[:, row, column]
        error = before * (x > 0)
    return of_kernels[::-1] + of_biases[::-1]


def _as_tflite(kernels: list[Array], biases: list[Array]) -> bytes:
    image = x = Tensor("image", (1, 8, 8, 1), np.dtype(np.float32))
    operators = []
    for number, (kernel, bias) in enumerate(zip(kernels, biases, strict=True), 1):
        if number < len(kernels):
            name, kind = f"conv_{number}", "CONV_2D"
            shape = (1, x.shape[1] - kernel.shape[1] + 1, x.shape[2] - kernel.shape[2] + 1, len(kernel))
            fields = {"padding": PADDINGS["VALID"], "fusedActivationFunction": ACTIVATIONS["RELU"]}
            options, output = make_options("Conv2D", strideH=1, strideW=1, **fields), Tensor(name, shape, x.dtype)
        else:
            name, kind, kernel = "dense", "FULLY_CONNECTED", kernel.reshape(len(kernel), -1)
            options, output = make_options("FullyConnected"), Tensor(name, (1, len(kernel)), x.dtype)
        constants = Tensor.constant(f"{name}/kernel", kernel), Tensor.constant(f"{name}/bias", bias)
        operators.append(Operator(kind, [x, *constants], [output], options))
        x = output
    digit = Tensor("digit", x.shape, x.dtype)
    operators.append(Operator("SOFTMAX", [x], [digit], make_options("Softmax", beta=1.0)))
    return write_model(Model([Graph([image], [digit], operators)]))
