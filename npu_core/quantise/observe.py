"""What the float model does on the calibration data, gathered in one streamed pass."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from npu_core.data import Dataset
from npu_core.graph import Array, Graph, Tensor
from npu_core.graph.reference import ReferenceRunner
from npu_core.support.errors import InputError

logger = logging.getLogger(__name__)

#: Ranges settle within a few hundred samples; large inputs get there with fewer.
_MOST_SAMPLES, _LEAST_SAMPLES, _ENOUGH_VALUES = 512, 128, 1 << 24
_BATCH_BYTES = 32 << 20
_OUTPUT_VALUES = 4096


@dataclass(frozen=True)
class Observations:
    #: For each float activation, its least and greatest value in each sample.
    lows: dict[Tensor, Array]
    highs: dict[Tensor, Array]
    #: For each float activation, its mean along every axis but the last.
    means: dict[Tensor, Array]
    #: For each output, `thinned`.
    outputs: list[Array]


def calibration_subset(calibration: Dataset, inputs: Sequence[Tensor]) -> Dataset:
    enough = _ENOUGH_VALUES // max(sum(tensor.size for tensor in inputs), 1)
    return calibration.subset(min(_MOST_SAMPLES, max(_LEAST_SAMPLES, enough)))


def one_by_one(samples: Dataset, inputs: Sequence[Tensor]) -> Iterator[list[Array]]:
    for batch in samples.batches(inputs, 32):
        yield from map(list, zip(*batch, strict=True))


def thinned(output: Array) -> Array:
    """A seeded few thousand values of each sample, so that large outputs can be kept for comparison."""
    flat = output.reshape(len(output), -1)
    chosen = np.random.default_rng(0).choice(flat.shape[1], min(flat.shape[1], _OUTPUT_VALUES), replace=False)
    return flat[:, chosen].astype(np.float32)


def observe(model: bytes, graph: Graph, samples: Dataset) -> Observations:
    """`graph` is what reading `model` gave."""
    computed = [*graph.inputs, *(tensor for operator in graph.operators for tensor in operator.outputs)]
    activations = [tensor for tensor in computed if tensor.dtype == np.float32 and tensor.size]
    positions = {tensor: index for index, tensor in enumerate(graph.declared)}
    wanted = list(dict.fromkeys(activations + graph.outputs))
    runner = ReferenceRunner(model, keep_intermediates=True, optimised=True)
    lows, highs, sums, outputs, done = [], [], [], [], 0
    for batch in samples.batches(graph.inputs, int(np.clip(_BATCH_BYTES // sum(t.nbytes for t in wanted), 1, 64))):
        values = dict(zip(wanted, runner.run(batch, [positions[tensor] for tensor in wanted]), strict=True))
        flat = [values[tensor].reshape(len(batch[0]), -1) for tensor in activations]
        lows.append([each.min(axis=1) for each in flat])
        highs.append([each.max(axis=1) for each in flat])
        rows = [values[tensor].reshape(-1, tensor.shape[-1] if tensor.shape else 1) for tensor in activations]
        sums.append([each.mean(axis=0, dtype=float) * len(batch[0]) for each in rows])
        outputs.append([thinned(values[tensor]) for tensor in graph.outputs])
        if (done + len(batch[0])) // 128 > done // 128:
            logger.info("Calibrated on %d of %d samples", done + len(batch[0]), len(samples))
        done += len(batch[0])
    observations = Observations(
        dict(zip(activations, np.concatenate(lows, axis=1), strict=True)),
        dict(zip(activations, np.concatenate(highs, axis=1), strict=True)),
        {tensor: np.sum(parts, axis=0) / done for tensor, *parts in zip(activations, *sums, strict=True)},
        [np.concatenate(parts) for parts in zip(*outputs, strict=True)],
    )
    _check(observations, graph, samples)
    return observations


def _check(seen: Observations, graph: Graph, samples: Dataset) -> None:
    if all(tensor in seen.lows and seen.lows[tensor].min() == seen.highs[tensor].max() for tensor in graph.inputs):
        raise InputError(f"Every value of {samples.path} is the same, so it shows no ranges. Supply real samples.")
    for tensor in seen.lows:
        if not np.isfinite([seen.lows[tensor], seen.highs[tensor]]).all():
            raise InputError(
                f"On {samples.path}, the float model computes NaN or infinity at {tensor.name}. "
                "Check the preprocessing and --input-scale."
            )
