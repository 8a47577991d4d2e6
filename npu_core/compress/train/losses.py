"""The distillation losses: how far a changed model's outputs are from the original's, in what the task reads.

Distortion is the mean of such a loss over samples. Its unit is the nat wherever the outputs are probabilities.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import log_softmax, softmax

from npu_core.compress.float_model.kernels import Floats
from npu_core.graph import Array, Tensor

_WIDEST_VECTOR = 256
_SHARPNESS = 2.0  # of the softmax that stands in for picking the best class
_LOGIT_FACTORS = np.geomspace(0.7, 2.0, 22)
_LEAST_RIGHT_SHARE = 0.85  # of the accuracy that the model's confidence promises


class Divergence(Protocol):
    """A loss on a model's outputs. Arrays have a leading sample axis."""

    def compare(self, outputs: Sequence[Floats], targets: Sequence[Floats]) -> tuple[float, list[Floats]]:
        """The loss, summed over the samples, and its gradient for each output."""

    def probes(self, outputs: Sequence[Floats], random: np.random.Generator) -> list[Floats]:
        """Random gradients whose covariance is the loss's Hessian."""


def random_signs(shape: Sequence[int], random: np.random.Generator) -> Floats:
    return np.asarray(random.integers(2, size=shape).astype(np.float32) * 2 - 1)


@dataclass(frozen=True)
class SoftmaxDivergence:
    """The Kullback-Leibler divergence between softened softmaxes of one output's last axis, as in distillation."""

    beta: float
    temperature: float
    doubt: float
    """The mean of 1 − Σ probability², which is the trace of a softmax's Hessian."""

    @classmethod
    def fitted(cls, logits: Floats, beta: float, temperature: float) -> SoftmaxDivergence:
        chances = softmax(logits.astype(np.float64) * (beta / temperature), axis=-1)
        return cls(beta, temperature, max(1 - float(np.square(chances).sum(axis=-1).mean()), 1e-3))

    def compare(self, outputs: Sequence[Floats], targets: Sequence[Floats]) -> tuple[float, list[Floats]]:
        weight = outputs[0].shape[-1] / outputs[0][0].size
        ours, theirs = (log_softmax(x[0] * (self.beta / self.temperature), axis=-1) for x in (outputs, targets))
        loss = weight * self.temperature * float((np.exp(theirs) * (theirs - ours)).sum())
        return loss, [weight * self.beta * (np.exp(ours) - np.exp(theirs))]

    def probes(self, outputs: Sequence[Floats], random: np.random.Generator) -> list[Floats]:
        # Doubtful samples hold nearly all of the Hessian, but look like any others inside the network.
        # Giving every sample their mean weight makes all of them count.
        (logits,) = outputs
        chances = softmax(logits.astype(np.float64) * (self.beta / self.temperature), axis=-1)
        noise = np.sqrt(chances) * random_signs(logits.shape, random)
        noise -= chances * noise.sum(-1, keepdims=True)
        noise /= np.linalg.norm(noise, axis=-1, keepdims=True) + 1e-12
        weight = self.beta * (self.doubt * logits.shape[-1] / (logits[0].size * self.temperature)) ** 0.5
        return [(weight * noise).astype(np.float32)]

    def points_per_nat(self, logits: Floats, labels: Array | None = None) -> float:
        """The top-1 accuracy that distortion costs on samples with these logits.

        Noise costs accuracy where it swaps two classes that are nearly tied, in proportion to their true probability,
        p = softmax(k × logits). To second order, noise of variance v on each logit loses
        v × k × sharpness ÷ 2 × Σ p · s · (1 − s), where s is a sharpened softmax that counts the near ties. It distorts
        by v × doubt ÷ (2 × temperature). Without `labels`, the model's own probabilities are taken as true.
        """
        k = 1.0 if labels is None else temperature_scaling(logits.reshape(len(logits), -1) * self.beta, labels)
        chances, picks = (softmax(logits * (self.beta * sharpness), axis=-1) for sharpness in (k, _SHARPNESS))
        ties, doubt = np.sum(chances * picks * (1 - picks)), self.fitted(logits, self.beta, self.temperature).doubt
        return float(100 * k * _SHARPNESS * self.temperature * ties / len(logits) / doubt)


def temperature_scaling(logits: Floats, labels: Array) -> float:
    """The factor on logits that makes these labels likeliest, or 1 if they are too often wrong to be the model's."""
    if np.mean(logits.argmax(axis=1) == labels) < _LEAST_RIGHT_SHARE * softmax(logits, axis=1).max(axis=1).mean():
        return 1.0
    likelihoods = [log_softmax(logits * k, axis=1)[np.arange(len(labels)), labels].sum() for k in _LOGIT_FACTORS]
    return float(_LOGIT_FACTORS[np.argmax(likelihoods)])


@dataclass(frozen=True)
class NoiseOverSignal:
    """The mean squared error of one output, over how much it varies from sample to sample."""

    power: Array
    """One for all of the output, or one for each of its values."""

    @classmethod
    def fitted(cls, values: Floats, tensor: Tensor, *, by_value: bool) -> NoiseOverSignal:
        """`by_value` suits a short vector of quantities, each in a unit of its own."""
        powers = values.var(axis=0) if len(values) > 1 else values.var()
        rounding_noise = tensor.q.scale**2 / 12 if tensor.quantisation else 1e-12
        power = powers if by_value and tensor.size <= _WIDEST_VECTOR else powers.mean()
        return cls(np.maximum(power, rounding_noise).astype(np.float32))

    def compare(self, outputs: Sequence[Floats], targets: Sequence[Floats]) -> tuple[float, list[Floats]]:
        error = outputs[0] - targets[0]
        weighed = error / (self.power * error[0].size)
        return float(np.vdot(weighed, error)), [2 * weighed]

    def probes(self, outputs: Sequence[Floats], random: np.random.Generator) -> list[Floats]:
        return [random_signs(outputs[0].shape, random) * np.sqrt(2 / (self.power * outputs[0][0].size))]


@dataclass(frozen=True)
class MeanDivergence:
    """The mean of one divergence for each output."""

    parts: tuple[Divergence, ...]

    def compare(self, outputs: Sequence[Floats], targets: Sequence[Floats]) -> tuple[float, list[Floats]]:
        found = [part.compare([x], [y]) for part, x, y in zip(self.parts, outputs, targets, strict=True)]
        return sum(loss for loss, _ in found) / len(found), [each[0] / np.float32(len(found)) for _, each in found]

    def probes(self, outputs: Sequence[Floats], random: np.random.Generator) -> list[Floats]:
        pairs = zip(self.parts, outputs, strict=True)
        return [part.probes([x], random)[0] / len(self.parts) ** 0.5 for part, x in pairs]
