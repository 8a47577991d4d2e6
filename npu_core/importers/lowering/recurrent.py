"""Recurrent layers, unrolled, since a loop would stay on the CPU. Each inference starts from the initial state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from npu_core.graph import Array
from npu_core.importers.lowering.elementwise import activate, add, multiply, subtract
from npu_core.importers.lowering.linear import dense
from npu_core.importers.lowering.movement import chunks, narrow, stack, take
from npu_core.importers.lowering.view import Value

State = tuple[Value, ...]
"""The hidden state, then an LSTM's cell state. Each is [batch, units]."""


@dataclass(frozen=True)
class RecurrentWeights:
    """One direction of one layer. Gates are in PyTorch's order: input, forget, cell, output; or reset, update, new."""

    input: Array
    hidden: Array
    input_bias: Array
    hidden_bias: Array
    projection: Array | None = None


Cell = Callable[[Value, State, RecurrentWeights], State]
"""One step, from the input's share of the gates and the last state."""

_sigmoid, _tanh = partial(activate, "LOGISTIC"), partial(activate, "TANH")


def lstm_cell(given: Value, state: State, weights: RecurrentWeights) -> State:
    gates = add(given, dense(state[0], 1, weights.hidden, weights.hidden_bias))
    admit, keep, candidate, emit = chunks(gates, len(weights.hidden) // 4, 1)
    cell = add(multiply(_sigmoid(keep), state[1]), multiply(_sigmoid(admit), _tanh(candidate)))
    hidden = multiply(_sigmoid(emit), _tanh(cell))
    return hidden if weights.projection is None else dense(hidden, 1, weights.projection), cell


def gru_cell(given: Value, state: State, weights: RecurrentWeights, *, reset_first: bool = False) -> State:
    """With `reset_first`, the reset gate acts before the recurrent weights and not after, as in the original GRU."""
    [hidden], gated = state, len(weights.hidden) // 3 * 2

    def recurrent(x: Value, rows: slice) -> Value:
        return dense(x, 1, weights.hidden[rows], weights.hidden_bias[rows])

    reset, update = chunks(_sigmoid(add(narrow(given, 1, 0, gated), recurrent(hidden, slice(gated)))), gated // 2, 1)
    rest = slice(gated, None)
    memory = recurrent(multiply(reset, hidden), rest) if reset_first else multiply(reset, recurrent(hidden, rest))
    candidate = _tanh(add(narrow(given, 1, gated, None), memory))
    return (add(candidate, multiply(update, subtract(hidden, candidate))),)


def simple_cell(given: Value, state: State, weights: RecurrentWeights, *, activation: str = "TANH") -> State:
    return (activate(activation, add(given, dense(state[0], 1, weights.hidden, weights.hidden_bias))),)


def unroll(cell: Cell, x: Value, weights: RecurrentWeights, state: State, *, reverse: bool) -> tuple[Value, State]:
    """Every hidden state and the last state, for `x` of shape [steps, batch, features]."""
    given = dense(x, 2, weights.input, weights.input_bias)
    direction = -1 if reverse else 1
    hidden = []
    for step in range(x.shape[0])[::direction]:
        state = cell(take(given, step, 0), state, weights)
        hidden.append(state[0])
    return stack(hidden[::direction], 0), state
