"""Composite ops, written with ones that each hold at most one matrix product.

The quantizer traces these, and the import runs them on symbolic tensors.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten

# Far enough below any score to give a weight of exactly zero, and unlike infinity never NaN.
_MASKED = -1e9


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scores = query @ key.transpose(-2, -1) * (query.size(-1) ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        is_boolean = attn_mask.dtype == torch.bool
        scores = scores + (torch.where(attn_mask, 0.0, _MASKED) if is_boolean else attn_mask)
    return torch.softmax(scores, -1) @ value


def _lstm_cell(
    x: Tensor,
    state: list[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    gates = functional.linear(x, w_ih, b_ih) + functional.linear(state[0], w_hh, b_hh)
    admit, keep, update, emit = gates.chunk(4, -1)
    cell = keep.sigmoid() * state[1] + admit.sigmoid() * update.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _gru_cell(
    x: Tensor,
    state: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    x_reset, x_keep, x_new = functional.linear(x, w_ih, b_ih).chunk(3, -1)
    h_reset, h_keep, h_new = functional.linear(state, w_hh, b_hh).chunk(3, -1)
    new = torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * h_new)
    return new + torch.sigmoid(x_keep + h_keep) * (state - new)


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    gain = (1 if weight is None else weight) * torch.rsqrt(variance + eps)
    offset = (0 if bias is None else bias) - mean * gain
    shape = [-1] + [1] * (x.dim() - 2)
    return x * gain.view(shape) + offset.view(shape), x.new_empty(0), x.new_empty(0)


def _instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """A batch norm with no stored statistics, which is how PyTorch writes an instance norm."""
    channels = x.transpose(0, 1).unsqueeze(0)
    normalized = functional.group_norm(channels, x.size(1), weight, bias, eps)
    return normalized.squeeze(0).transpose(0, 1), x.new_empty(x.size(1)), x.new_empty(x.size(1))


def _standard_deviation(*args: Any, **kwargs: Any) -> Tensor:
    """A root is too steep near zero for int16, unless what it reads is quantized."""
    return torch.var(*args, **kwargs).sqrt()


def _vector_norm(
    x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, **_: Any
) -> Tensor:
    if math.isinf(order):
        return (torch.amax if order > 0 else torch.amin)(x.abs(), dim or [], keepdim)
    if order == 0:
        return (x != 0).float().sum(dim, keepdim)
    if order == 2:
        return x.pow(2).sum(dim, keepdim).sqrt()
    return x.abs().pow(order).sum(dim, keepdim).pow(1 / order)


def _add_product(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = a @ b if alpha == 1 else a @ b * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: _attention,
    aten.lstm_cell.default: _lstm_cell,
    aten.gru_cell.default: _gru_cell,
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
    aten._native_batch_norm_legit.no_stats: _instance_norm,
    aten.std.default: _standard_deviation,
    aten.std.dim: _standard_deviation,
    aten.std.correction: _standard_deviation,
    aten.linalg_vector_norm.default: _vector_norm,
    aten.addmm.default: _add_product,
    aten.baddbmm.default: _add_product,
}


@functools.cache
def decomposition_table(kept_whole: frozenset[Any]) -> dict[Any, Callable[..., Any]]:
    """Down to core ATen, but for the ops above and the packets in `kept_whole`."""
    table: dict[Any, Callable[..., Any]] = torch.export.default_decompositions().materialize()
    rules = table | DECOMPOSITIONS
    kept_whole |= {aten.index_copy}  # As an `index_put`, it would no longer show its one axis.
    return {op: rule for op, rule in rules.items() if op.overloadpacket not in kept_whole}
