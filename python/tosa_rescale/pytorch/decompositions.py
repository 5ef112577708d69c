"""Composite ops, written with ones that each hold at most one matrix product.

The quantizer traces these, and the import runs them on symbolic tensors.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten

TRAINING_MODE = "it is in training mode; call eval() before exporting"
# Far enough below any score to give a weight of exactly zero, and unlike infinity never NaN.
_MASKED = -1e9
# `masked_rows` looks for the first two. As an `index_put`, the last would not show its one axis.
_ALWAYS_WHOLE = frozenset((aten.isneginf, aten.masked_fill, aten.index_copy))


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
    """A query from which the mask hides every key gets zeros."""
    if dropout_p:
        raise ValueError(TRAINING_MODE)
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scores = query @ key.transpose(-2, -1) * (query.size(-1) ** -0.5 if scale is None else scale)
    if is_causal:
        causal = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
        scores = scores + torch.where(causal, 0.0, _MASKED)
    if attn_mask is None:
        return torch.softmax(scores, -1) @ value
    if attn_mask.dtype == torch.bool:
        is_blind = _is_row_hidden(torch.where(attn_mask, 0.0, 1.0), -1)
        attn_mask = torch.where(attn_mask, 0.0, _MASKED)
    else:
        is_blind = _is_row_hidden(attn_mask.isneginf().float(), -1)
        attn_mask = attn_mask.masked_fill(is_blind, 0)
    return (torch.softmax(scores + attn_mask, -1) @ value).masked_fill(is_blind, 0)


def _is_row_hidden(hidden: Tensor, dim: int) -> Tensor:
    """From ones and zeros, since Ethos-U55 can compare and select but cannot reduce booleans."""
    return hidden.amin(dim, keepdim=True) > 0.5


def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Attention's softmax, as PyTorch decomposes it."""
    return torch.softmax(x, dim, dtype).masked_fill(_is_row_hidden(x.isneginf().float(), dim), 0)


def _projections(
    x: Tensor,
    hidden: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    return functional.linear(x, w_ih, b_ih), functional.linear(hidden, w_hh, b_hh)


def _lstm_cell(x: Tensor, hx: Sequence[Tensor], *weights: Any, **named: Any) -> tuple[Tensor, ...]:
    admit, keep, update, emit = torch.add(*_projections(x, hx[0], *weights, **named)).chunk(4, -1)
    cell = keep.sigmoid() * hx[1] + admit.sigmoid() * update.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _gru_cell(x: Tensor, hx: Tensor, *weights: Any, **named: Any) -> Tensor:
    of_input, of_state = _projections(x, hx, *weights, **named)
    x_reset, x_keep, x_new = of_input.chunk(3, -1)
    h_reset, h_keep, h_new = of_state.chunk(3, -1)
    new = torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * h_new)
    return new + torch.sigmoid(x_keep + h_keep) * (hx - new)


def _rnn_cell(activation: Callable[[Tensor], Tensor], *args: Any, **named: Any) -> Tensor:
    return activation(torch.add(*_projections(*args, **named)))


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Tensor:
    if mean is None or variance is None:  # Each channel is normalized by its own statistics.
        channels = x.transpose(0, 1).unsqueeze(0)
        return torch.group_norm(channels, x.size(1), weight, bias, eps).squeeze(0).transpose(0, 1)
    if training:
        raise ValueError(TRAINING_MODE)
    gain = (1 if weight is None else weight) * torch.rsqrt(variance + eps)
    offset = (0 if bias is None else bias) - mean * gain
    shape = [-1] + [1] * (x.dim() - 2)
    return x * gain.view(shape) + offset.view(shape)


def _native_batch_norm(x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """It also returns the statistics that it took, which only a gradient needs."""
    normalized, (stored_mean, *_, eps) = _batch_norm(x, *args), args[2:]
    if stored_mean is not None:
        return normalized, x.new_empty(0), x.new_empty(0)
    others = [0, *range(2, x.dim())]
    return normalized, x.mean(others), torch.rsqrt(x.var(others, correction=0) + eps)


def _instance_norm(x: Tensor, weight: Any, bias: Any, *args: Any) -> Tensor:
    mean, variance, own_statistics, momentum, eps, _ = args
    if own_statistics:
        return torch.group_norm(x, x.size(1), weight, bias, eps)
    return _batch_norm(x, weight, bias, mean, variance, False, momentum, eps)


def _standard_deviation(*args: Any, **kwargs: Any) -> Tensor:
    """A root is too steep near zero for int16, unless what it reads is quantized."""
    return torch.var(*args, **kwargs).sqrt()


def _vector_norm(
    x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, **_: Any
) -> Tensor:
    if math.isinf(ord):
        return (torch.amax if ord > 0 else torch.amin)(x.abs(), dim or [], keepdim)
    if ord == 0:
        return (x != 0).float().sum(dim, keepdim)
    if ord == 1:
        return x.abs().sum(dim, keepdim)
    if ord == 2:
        return x.pow(2).sum(dim, keepdim).sqrt()
    return x.abs().pow(ord).sum(dim, keepdim).pow(1 / ord)


def _pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Any:
    """PyTorch would wrap around by writing each piece into an empty tensor."""
    if mode == "constant":
        return aten.constant_pad_nd(x, pad, value or 0)
    if mode != "circular":
        name = {"reflect": "reflection", "replicate": "replication"}[mode]
        return getattr(aten, f"{name}_pad{len(pad) // 2}d")(x, pad)
    for axis, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        x = x.narrow(-axis, max(-before, 0), x.size(-axis) + min(before, 0) + min(after, 0))
        head = [x.narrow(-axis, -before, before)] if before > 0 else []
        tail = [x.narrow(-axis, 0, after)] if after > 0 else []
        x = torch.cat([*head, x, *tail], -axis)
    return x


def _add_product(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = a @ b if alpha == 1 else a @ b * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: _attention,
    aten._safe_softmax.default: _safe_softmax,
    aten.lstm_cell.default: _lstm_cell,
    aten.gru_cell.default: _gru_cell,
    aten.rnn_tanh_cell.default: functools.partial(_rnn_cell, torch.tanh),
    aten.rnn_relu_cell.default: functools.partial(_rnn_cell, torch.relu),
    aten.batch_norm.default: _batch_norm,
    aten.native_batch_norm.default: _native_batch_norm,
    aten._native_batch_norm_legit_functional.default: (
        lambda *args: (*_native_batch_norm(*args), *args[3:5])
    ),
    aten._native_batch_norm_legit_no_training.default: (
        lambda *args: _native_batch_norm(*args[:5], False, *args[5:])
    ),
    aten._native_batch_norm_legit.no_stats: (
        lambda *args: _native_batch_norm(*args[:3], None, None, *args[3:])
    ),
    aten.instance_norm.default: _instance_norm,
    aten.std.default: _standard_deviation,
    aten.std.dim: _standard_deviation,
    aten.std.correction: _standard_deviation,
    aten.linalg_vector_norm.default: _vector_norm,
    aten.pad.default: _pad,
    aten.addmm.default: _add_product,
    aten.baddbmm.default: _add_product,
}


@functools.cache
def decomposition_table(kept_whole: frozenset[Any]) -> dict[Any, Callable[..., Any]]:
    """Down to core ATen, but for the ops above and the packets in `kept_whole`."""
    table: dict[Any, Callable[..., Any]] = torch.export.default_decompositions().materialize()
    kept = kept_whole | _ALWAYS_WHOLE
    return {
        op: rule for op, rule in (table | DECOMPOSITIONS).items() if op.overloadpacket not in kept
    }
