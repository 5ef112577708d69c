"""Matrix products, and the attention and recurrent cells that are made of them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..tracing import UnsupportedError, emit, rewrite
from .arithmetic import add, mul
from .reductions import softmax
from .shapes import chunk, dropout, expand, reshape, transpose

aten = torch.ops.aten


def _batched(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_floating_point():
        raise UnsupportedError("its operands are plain integers")
    return emit(aten.bmm.default, [a, b], [*a.shape[:2], b.shape[2]], a.dtype)


def _rows_times(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    product = _batched(reshape(x, [1, -1, x.shape[-1]]), reshape(matrix, [1, x.shape[-1], -1]))
    product = product if bias is None else add(product, bias)
    return reshape(product, [*x.shape[:-1], *matrix.shape[1:]])


@rewrite("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _rows_times(x, transpose(weight, 0, -1), bias)


@rewrite("matmul", "mm", "bmm", "mv", "dot")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.dim() <= 2:
        return _rows_times(a, b)
    if a.dim() == 1:
        return matmul(reshape(a, [1, -1]), b).squeeze(-2)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    stacks = [reshape(expand(x, [*batch, *x.shape[-2:]]), [-1, *x.shape[-2:]]) for x in (a, b)]
    return reshape(_batched(*stacks), [*batch, a.shape[-2], b.shape[-1]])


@rewrite("addmm", "baddbmm")
def _add_product(bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    if alpha == beta == 1 and b.dim() == 2:
        return _rows_times(a, b, bias)
    product = matmul(a, b) if alpha == 1 else mul(matmul(a, b), alpha)
    return add(product, bias, beta) if beta else product


@rewrite("scaled_dot_product_attention")
def _attention(query: Tensor, key: Tensor, value: Tensor, *options: Any) -> Tensor:
    mask, dropped, causal, scale, grouped = options
    if grouped:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = mul(matmul(query, transpose(key, -1, -2)), scale)
    if causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if mask is not None:
        lowest = torch.finfo(torch.float32).min
        scores = add(scores, torch.where(mask, 0.0, lowest) if mask.dtype == torch.bool else mask)
    return matmul(dropout(softmax(scores, -1), dropped, True), value)


def _projections(x: Tensor, hidden: Tensor, weights: Sequence[Any]) -> tuple[Tensor, Tensor]:
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    return linear(x, input_weight, input_bias), linear(hidden, hidden_weight, hidden_bias)


@rewrite("lstm_cell")
def _lstm_cell(x: Tensor, state: Sequence[Tensor], *weights: Any) -> tuple[Tensor, Tensor]:
    entry, forget, candidate, out = chunk(add(*_projections(x, state[0], weights)), 4, -1)
    cell = forget.sigmoid() * state[1] + entry.sigmoid() * candidate.tanh()
    return out.sigmoid() * cell.tanh(), cell


@rewrite("gru_cell")
def _gru_cell(x: Tensor, hidden: Tensor, *weights: Any) -> Tensor:
    fresh, kept = (chunk(gates, 3, -1) for gates in _projections(x, hidden, weights))
    reset, update = (add(fresh[gate], kept[gate]).sigmoid() for gate in (0, 1))
    candidate = (fresh[2] + reset * kept[2]).tanh()
    return candidate + update * (hidden - candidate)


def _rnn_cell(
    activation: Callable[[Tensor], Tensor], x: Tensor, hidden: Tensor, *weights: Any
) -> Tensor:
    return activation(add(*_projections(x, hidden, weights)))


rewrite("rnn_tanh_cell")(functools.partial(_rnn_cell, torch.tanh))
rewrite("rnn_relu_cell")(functools.partial(_rnn_cell, torch.relu))


@rewrite("lstm.input")
def _lstm(*args: Any) -> Any:
    """PyTorch's decomposition unrolls the steps, unless it may call oneDNN's fused layer."""
    with torch.backends.mkldnn.flags(enabled=False):
        return aten.lstm.input.decompose(*args)
