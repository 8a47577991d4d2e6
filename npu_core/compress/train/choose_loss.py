"""Chooses the distillation loss for a model, from its task and from what its outputs are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from npu_core.compress.float_model.kernels import Floats
from npu_core.compress.float_model.network import FloatModel
from npu_core.compress.float_model.nodes import SAME_VALUES
from npu_core.compress.parameters import CompressionParameters
from npu_core.compress.train.detection_loss import DetectionDivergence, cells
from npu_core.compress.train.losses import Divergence, MeanDivergence, NoiseOverSignal, SoftmaxDivergence
from npu_core.graph import Tensor
from npu_core.graph.operators import WEIGHTED
from npu_core.tasks import Task
from npu_core.tasks.custom import Custom


def choose_divergence(
    network: FloatModel, task: Task | None, targets: Sequence[Floats], parameters: CompressionParameters
) -> Divergence:
    """The loss for `network.outputs`, whose values on some samples are `targets`."""
    name = task_name(task)
    if task and (detection := _for_detector(network, task, targets, parameters)):
        return detection
    parts: list[Divergence] = []
    for tensor, values in zip(network.outputs, targets, strict=True):
        beta = network.logit_scales.get(tensor, 1.0 if name == "classify" and _is_logits(network, tensor) else None)
        if beta is None:
            by_value = name != "anomaly" and tensor in network.graph.outputs
            parts.append(NoiseOverSignal.fitted(values, tensor, by_value=by_value))
        else:
            soft = SoftmaxDivergence.fitted(values, beta, parameters.temperature)
            parts.append(soft if soft.doubt <= parameters.most_doubt else SoftmaxDivergence.fitted(values, beta, 1.0))
    return parts[0] if len(parts) == 1 else MeanDivergence(tuple(parts))


def task_name(task: Task | None) -> str:
    """What the outputs are, whichever metric judges them."""
    return task_name(task.known) if isinstance(task, Custom) else task.name if task else Task.name


def class_scores(network: FloatModel, divergence: Divergence) -> SoftmaxDivergence | None:
    """The divergence, if it compares one list of class scores."""
    output = network.outputs[0]
    return divergence if isinstance(divergence, SoftmaxDivergence) and output.size == output.shape[-1] > 1 else None


def _is_logits(network: FloatModel, tensor: Tensor) -> bool:
    """Whether a classifier's output comes straight from its last layer, as PyTorch models' do."""
    if network.graph.outputs != [tensor] or tensor.size != tensor.shape[-1] or tensor.size == 1:
        return False
    producers = network.graph.producers()
    while tensor in producers and producers[tensor].kind in SAME_VALUES | {"MEAN", "AVERAGE_POOL_2D"}:
        tensor = producers[tensor].inputs[0]
    return tensor in producers and producers[tensor].kind in WEIGHTED


def _for_detector(
    network: FloatModel, task: Task, targets: Sequence[Floats], parameters: CompressionParameters
) -> DetectionDivergence | None:
    """None unless the float model gives decoded boxes and class probabilities, and nothing else."""
    parts = sorted(task.head.parts, key=lambda part: part.role) if task.head else []
    tensors = [network.graph.outputs[part.output] for part in parts]
    if [part.role for part in parts] != ["boxes", "scores"] or set(tensors) != set(network.outputs):
        return None
    boxes, scores = (replace(part, output=network.outputs.index(t)) for part, t in zip(parts, tensors, strict=True))
    chances = cells(targets, scores)
    if chances.min() < 0 or chances.max() > 1.01:
        return None
    return DetectionDivergence.fitted(boxes, scores, targets, parameters)
