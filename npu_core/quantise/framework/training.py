"""Prune, cluster and train with quantisation, each step preserving what the earlier ones did."""

import logging
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_model_optimization as tfmot
import tf_keras as keras
from tensorflow_model_optimization.python.core.clustering.keras.experimental.cluster import cluster_weights

from npu_core.data import Dataset
from npu_core.graph import Array, Graph
from npu_core.quantise.request import Training
from npu_core.support.errors import InputError

logger = logging.getLogger(__name__)

_BATCH = 32
#: Shuffling needs the samples in memory, so a larger data set gives a spread of this size.
_MAX_SAMPLE_BYTES = 512 * 2**20


@dataclass(frozen=True)
class _Trainer:
    inputs: list[Array]
    labels: Array
    loss: Any
    training: Training

    @property
    def steps(self) -> int:
        return math.ceil(len(self.labels) / _BATCH) * self.training.epochs

    def fit(self, model: Any, activity: str, *callbacks: Any) -> Any:
        last_report = time.monotonic()

        def report(_: int, logs: dict[str, float]) -> None:
            nonlocal last_report
            if not math.isfinite(logs["loss"]):
                raise InputError(f"{activity} diverged. Lower the learning rate, and check --input-scale.")
            if time.monotonic() - last_report > 2:
                last_report, step = time.monotonic(), int(model.optimizer.iterations)
                logger.info("%s: step %d of %d, loss %.3f", activity, step, self.steps, logs["loss"])

        model.compile(keras.optimizers.Adam(self.training.learning_rate), self.loss)
        progress = keras.callbacks.LambdaCallback(on_batch_end=report)
        model.fit(self.inputs, self.labels, _BATCH, self.training.epochs, verbose=0, callbacks=[*callbacks, progress])
        return model


def retrain(model: Any, graph: Graph, data: Dataset, training: Training) -> tuple[Any, list[str]]:
    """`graph` is the same model as a float .tflite, and describes its inputs and output."""
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()
    trainer, done = _trainer(model, graph, data, training), []
    if training.sparsity:
        model = _prune(model, trainer)
        done.append(f"pruning to {training.sparsity:.0%}")
    if training.clusters:
        model = _cluster(model, trainer)
        done.append(f"clustering to {training.clusters} values")
    if training.quantisation_aware:
        model = _train_with_quantisation(model, trainer)
        done.append("quantisation-aware training")
    return model, [f"Retrained on {len(trainer.labels)} samples, {training.epochs} epochs each of: {', '.join(done)}."]


def _trainer(model: Any, graph: Graph, data: Dataset, training: Training) -> _Trainer:
    if len(graph.outputs) != 1 or len(graph.outputs[0].shape) != 2:
        raise InputError("Training-aware optimisation needs a classifier: one output, with a score for each class.")
    data.check(graph)
    data = data.subset(max(_BATCH, _MAX_SAMPLE_BYTES // sum(tensor.nbytes for tensor in graph.inputs)))
    assert data.labels is not None
    inputs = [values[:, 0] for values in data.arrays(graph.inputs)]
    scores = model([values[:_BATCH] for values in inputs], training=False).numpy()
    is_binary, in_unit_range = scores.shape[1] == 1, bool(scores.min() >= 0 and scores.max() <= 1)
    loss = keras.losses.BinaryCrossentropy if is_binary else keras.losses.SparseCategoricalCrossentropy
    return _Trainer(inputs, data.labels.astype(np.int32), loss(from_logits=not in_unit_range), training)


def _wrapped(model: Any, wrap: Any, least_weights: int) -> Any:
    """Wrap the layers that the NPU streams weights for. Depthwise kernels are small, and suffer most."""

    def clone(layer: Any) -> Any:
        if isinstance(layer, keras.Model):
            return keras.models.clone_model(layer, clone_function=clone)
        suits = type(layer) in (keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Dense)
        return wrap(layer) if suits and np.count_nonzero(layer.kernel) >= least_weights else layer

    return clone(model)


def _prune(model: Any, trainer: _Trainer) -> Any:
    sparsity = tfmot.sparsity.keras
    # Masks change only on multiples of the frequency, so the last one must fall on the end of the ramp.
    frequency = max(trainer.steps // 20, 1)
    end = max(trainer.steps // 2 // frequency, 1) * frequency
    target = trainer.training.sparsity
    schedule = sparsity.PolynomialDecay(0.0, target, 0, end, frequency=frequency)
    if trainer.steps <= end:
        schedule = sparsity.ConstantSparsity(target, 0, frequency=1)
    wrapped = _wrapped(model, lambda layer: sparsity.prune_low_magnitude(layer, schedule), math.ceil(1 / (1 - target)))
    return sparsity.strip_pruning(trainer.fit(wrapped, "Pruning", sparsity.UpdatePruningStep()))


def _cluster(model: Any, trainer: _Trainer) -> Any:
    clustering, count = tfmot.clustering.keras, trainer.training.clusters or 0
    start, keep_zeros = clustering.CentroidInitialization.KMEANS_PLUS_PLUS, trainer.training.sparsity > 0
    wrapped = _wrapped(model, lambda layer: cluster_weights(layer, count, start, preserve_sparsity=keep_zeros), count)
    return clustering.strip_clustering(trainer.fit(wrapped, "Clustering"))


def _train_with_quantisation(model: Any, trainer: _Trainer) -> Any:
    quantization, combine, training = tfmot.quantization.keras, tfmot.experimental.combine, trainer.training
    scheme = quantization.default_8bit.Default8BitQuantizeScheme()
    if training.clusters:
        scheme = combine.Default8BitClusterPreserveQuantizeScheme(preserve_sparsity=training.sparsity > 0)
    elif training.sparsity:
        scheme = combine.Default8BitPrunePreserveQuantizeScheme()
    aware = quantization.quantize_apply(quantization.quantize_annotate_model(model), scheme)
    return trainer.fit(aware, "Quantisation-aware training")
