"""RNN, GRU and LSTM, unrolled over their steps."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..tensors import known_list, require
from .table import OPS, op

_Activation = Callable[[Tensor], Tensor]
_State = tuple[Tensor, ...]
# From a direction's index and activations, the step's projected input, the recurrent weight and
# bias, and the state, to the next state. The first of a state is the step's output.
_Cell = Callable[[int, Sequence[_Activation], Tensor, Tensor, Any, _State], _State]


def _unroll(
    cell: _Cell,
    usual_activations: list[str],
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    *,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    activations: list[str] | None = None,
    activation_alpha: Any = None,
    activation_beta: Any = None,
    clip: float | None = None,
) -> list[Tensor]:
    x, input_weights, recurrent_weights, biases, lengths = operands
    if layout:
        x, *initial = (y if y is None else y.transpose(0, 1) for y in (x, *initial))  # type: ignore[assignment]
    steps, batch, _ = x.shape
    require(set(known_list(lengths, "sequence_lens")) <= {steps}, "sequences of several lengths")
    require(not activation_alpha and not activation_beta, "activations with parameters")
    names = activations or usual_activations * len(input_weights)
    functions = [_activation(name, clip) for name in names]

    sequences, finals = [], []
    for index in range(len(input_weights)):
        input_bias, recurrent_bias = (None, None) if biases is None else biases[index].chunk(2)
        projected = functional.linear(x, input_weights[index], input_bias)
        weight = recurrent_weights[index]
        own = functions[index * len(usual_activations) :]
        zeros = torch.zeros(batch, weight.shape[1])
        state = tuple(zeros if first is None else first[index] for first in initial)
        outputs = {}
        for step in reversed(range(steps)) if index or direction == "reverse" else range(steps):
            state = cell(index, own, projected[step], weight, recurrent_bias, state)
            outputs[step] = state[0]
        sequences.append(_stack([outputs[step] for step in range(steps)], 0))
        finals.append(state)
    y, last = _stack(sequences, 1), [_stack(parts, 0) for parts in zip(*finals, strict=True)]
    return [y.permute(2, 0, 1, 3), *(z.transpose(0, 1) for z in last)] if layout else [y, *last]


def _stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0].unsqueeze(axis) if len(parts) == 1 else torch.stack(list(parts), axis)


def _activation(name: str, clip: float | None) -> _Activation:
    usual = ("Relu", "Tanh", "Sigmoid", "HardSigmoid", "LeakyRelu", "Elu", "Softsign", "Softplus")
    functions = {key.lower(): OPS[key] for key in usual}
    require(name.lower() in functions, f"the activation {name}")
    function = functions[name.lower()]
    return function if clip is None else lambda x: function(x.clamp(-clip, clip))


@op("RNN")
def _rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    def cell(_: int, f: Any, projected: Tensor, weight: Tensor, bias: Any, state: _State) -> _State:
        return (f[0](projected + functional.linear(state[0], weight, bias)),)

    return _unroll(cell, ["Tanh"], (x, w, r, b, lengths), [first_h], **attributes)


@op("GRU")
def _gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    def cell(_: int, f: Any, projected: Tensor, weight: Tensor, bias: Any, state: _State) -> _State:
        [h], size = state, weight.shape[1]

        def recur(y: Tensor, rows: slice) -> Tensor:
            return functional.linear(y, weight[rows], None if bias is None else bias[rows])

        x_keep, x_reset, x_new = projected.chunk(3, -1)
        if linear_before_reset:
            h_keep, h_reset, h_new = functional.linear(h, weight, bias).chunk(3, -1)
            new = x_new + f[0](x_reset + h_reset) * h_new
        else:
            h_keep, h_reset = recur(h, slice(2 * size)).chunk(2, -1)
            new = x_new + recur(f[0](x_reset + h_reset) * h, slice(2 * size, None))
        new = f[1](new)
        return (new + f[0](x_keep + h_keep) * (h - new),)

    return _unroll(cell, ["Sigmoid", "Tanh"], (x, w, r, b, lengths), [first_h], **attributes)


@op("LSTM")
def _lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    first_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    require(not input_forget, "coupled input and forget gates")
    require("clip" not in attributes, "its clip, on which the runtimes disagree")

    def cell(i: int, f: Any, projected: Tensor, weight: Tensor, bias: Any, state: _State) -> _State:
        h, c = state

        def peep(gate: Tensor, which: int, at: Tensor) -> Tensor:
            return gate if peepholes is None else gate + peepholes[i].chunk(3)[which] * at

        admit, emit, keep, update = (projected + functional.linear(h, weight, bias)).chunk(4, -1)
        c = f[0](peep(keep, 2, c)) * c + f[0](peep(admit, 0, c)) * f[1](update)
        return f[0](peep(emit, 1, c)) * f[2](c), c

    usual = ["Sigmoid", "Tanh", "Tanh"]
    return _unroll(cell, usual, (x, w, r, b, lengths), [first_h, first_c], **attributes)
