"""ONNX's LSTM, GRU and RNN. Parameters have the specification's names."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from npu_core.graph import Array
from npu_core.importers.lowering import recurrent
from npu_core.importers.lowering.movement import stack, swap_axes, take, transpose
from npu_core.importers.lowering.view import Unsupported, Value, constant, integers
from npu_core.importers.onnx.tensors import with_optional


def _layer(
    cell: recurrent.Cell,
    gate_order: Sequence[int],
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Any = None,
    *initial: Value | None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> list[Value]:
    """`gate_order` is where the file keeps each of PyTorch's gates."""

    def gates(array: Value, side: int) -> Array:
        return np.concatenate(
            [np.split(constant(array, "a weight")[side], len(gate_order))[gate] for gate in gate_order]
        )

    x = swap_axes(x, 0, 1) if layout else x
    if sequence_lens is not None and set(integers(sequence_lens)) != {x.shape[0]}:
        raise Unsupported("its sequences are shorter than its input")
    biases = np.split(
        np.zeros((w.shape[0], 2 * w.shape[1]), np.float32) if b is None else constant(b, "its bias"), 2, 1
    )
    zeros = np.zeros((x.shape[1], r.shape[2]), np.float32)
    sequences, states = [], []
    for side in range(w.shape[0]):
        weights = recurrent.RecurrentWeights(*(gates(each, side) for each in (w, r, biases[0], biases[1])))
        state = tuple(zeros if each is None else take(each, side, layout) for each in initial)
        sequence, state = recurrent.unroll(cell, x, weights, state, reverse=side == 1 or direction == "reverse")
        sequences.append(sequence)
        states.append(state)
    every = stack(sequences, 1)
    return [
        transpose(every, (2, 0, 1, 3)) if layout else every,
        *(stack(each, layout) for each in zip(*states, strict=True)),
    ]


def _require_usual(given: Sequence[str] | None, usual: Sequence[str]) -> None:
    if given and [name.lower() for name in given] != list(usual) * (len(given) // len(usual)):
        raise Unsupported(f"its activations are {', '.join(given)}")


def _lstm(
    *inputs: Any, activations: Sequence[str] | None = None, input_forget: int = 0, **attributes: Any
) -> list[Value]:
    _require_usual(activations, ("sigmoid", "tanh", "tanh"))
    *usual, peepholes = with_optional(inputs, 8)
    if input_forget or (peepholes is not None and constant(peepholes).any()):
        raise Unsupported("it has peepholes or coupled gates")
    return _layer(recurrent.lstm_cell, (0, 2, 3, 1), *usual, **attributes)


def _gru(
    *inputs: Any, activations: Sequence[str] | None = None, linear_before_reset: int = 0, **attributes: Any
) -> list[Value]:
    _require_usual(activations, ("sigmoid", "tanh"))
    cell = partial(recurrent.gru_cell, reset_first=not linear_before_reset)
    return _layer(cell, (1, 0, 2), *with_optional(inputs, 6), **attributes)


def _rnn(*inputs: Any, activations: Sequence[str] = ("Tanh",), **attributes: Any) -> list[Value]:
    name = "relu" if activations[0].lower() == "relu" else "tanh"
    _require_usual(activations, [name])
    return _layer(
        partial(recurrent.simple_cell, activation=name.upper()), (0,), *with_optional(inputs, 6), **attributes
    )


OPERATORS: dict[str, Callable[..., Any]] = {"GRU": _gru, "LSTM": _lstm, "RNN": _rnn}
