"""Variations on real samples, so that a few hundred of them are not learnt by heart.

The original model labels every variation, so none has to keep its class. Accuracy is never measured on them.
"""

from collections.abc import Sequence

import numpy as np

from npu_core.graph import Array, Tensor

# The share of an axis that a sample may shift by, and the parameter of a beta distribution for the shares of a mix.
_BOLD, _GENTLE = (1 / 8, 0.4), (1 / 16, 0.05)


def blend(
    samples: Sequence[Array],
    others: Sequence[Array],
    inputs: Sequence[Tensor],
    random: np.random.Generator,
    *,
    gently: bool = False,
) -> list[Array]:
    """Shift each sample, mirror it if it is a picture, and mix it with another."""
    shift, mixing = _GENTLE if gently else _BOLD
    shares = random.beta(mixing, mixing, len(samples[0])).astype(np.float32)
    shares = np.minimum(shares, 1 - shares)
    found = []
    for first, second, tensor in zip(samples, others, inputs, strict=True):
        if tensor.dtype.kind != "f" and tensor.quantisation is None:  # indices and flags have no values in between
            found.append(first)
            continue
        share = shares.reshape(-1, *[1] * len(tensor.shape))
        mixed = (1 - share) * _moved(first, shift, random) + share * _moved(second, shift, random)
        found.append((mixed if tensor.dtype.kind == "f" else np.round(mixed)).astype(tensor.dtype))
    return found


def _moved(samples: Array, shift: float, random: np.random.Generator) -> Array:
    shape = samples.shape[1:]
    is_picture = len(shape) == 4 and max(shape[1:3]) <= 2 * min(shape[1:3])
    # The other axes of a signal are features, whose position is their meaning.
    axes = (1, 2) if is_picture else (1,) if len(shape) > 2 else ()
    moved = []
    for sample in samples:
        for axis in axes:
            size, reach = shape[axis], int(shape[axis] * shift)
            places = np.abs(np.arange(size) + random.integers(-reach, reach + 1))
            sample = sample.take(size - 1 - np.abs(size - 1 - places), axis)
        moved.append(sample[:, :, ::-1] if is_picture and random.integers(2) else sample)
    return np.stack(moved)
