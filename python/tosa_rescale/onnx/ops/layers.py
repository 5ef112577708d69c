"""Matrix products, softmax and the norms."""

import torch
from torch import Tensor
from torch.nn import functional

from ..tensors import axis_in, require
from ..tracing import Traced
from .movement import pad, slice_along
from .spellings import unscaled
from .table import op


def is_weight(x: Tensor) -> bool:
    return not isinstance(x, Traced) or x.value is not None


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.dim() == 2 and is_weight(b) and b.is_floating_point():
        return functional.linear(a, b.t())
    (left, left_gain), (right, right_gain) = unscaled(a), unscaled(b)
    if 1 in (left_gain, right_gain):
        return a @ b
    # PyTorch exports attention with half of its scale on each operand, which rounds both again.
    return left @ right * (left_gain * right_gain)


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, weight = a.t() if transA else a, b if transB else b.t()
    if c is not None and alpha == beta == 1 and c.shape == weight.shape[:1]:
        return functional.linear(a, weight, c)
    product = functional.linear(a, weight)
    product = product if alpha == 1 else product * alpha
    return product if c is None or beta == 0 else product + (c if beta == 1 else c * beta)


@op("Einsum")
def _einsum(*inputs: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *inputs)


@op("Softmax")
def _softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.softmax(axis)


@op("LogSoftmax")
def _log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.log_softmax(axis)


@op("BatchNormalization")
def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor:
    require(not training_mode, "it is in training mode")
    gain = scale * torch.rsqrt(variance + epsilon)
    shape = [-1, *[1] * (x.dim() - 2)]
    return x * gain.reshape(shape) + (bias - mean * gain).reshape(shape)


@op("InstanceNormalization")
def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return functional.group_norm(x, x.shape[1], scale, bias, epsilon)


# `stash_type` is the precision of the sums, which is the compiler's to choose.
@op("GroupNormalization")
def _group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    if len(scale) != x.shape[1]:  # Before opset 21 they are by group.
        scale, bias = (y.repeat_interleave(x.shape[1] // num_groups) for y in (scale, bias))
    return functional.group_norm(x, num_groups, scale, bias, epsilon)


@op("LayerNormalization")
def _layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    output_count: int,
) -> list[Tensor]:
    axes = list(range(axis_in(axis, x.dim()), x.dim()))
    shape = x.shape[axes[0] :]
    if scale.shape == shape and (bias is None or bias.shape == shape):
        y = functional.layer_norm(x, shape, scale, bias, epsilon)
    else:
        y = functional.layer_norm(x, shape, eps=epsilon) * scale
        y = y if bias is None else y + bias
    if output_count == 1:
        return [y]
    return [y, x.mean(axes, True), torch.rsqrt(x.var(axes, correction=0, keepdim=True) + epsilon)]


@op("RMSNormalization")
def _rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    axes = list(range(axis_in(axis, x.dim()), x.dim()))
    return x * torch.rsqrt(x.pow(2).mean(axes, True) + epsilon) * scale


@op("LpNormalization")
def _lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return functional.normalize(x, p, axis)


@op("LRN")
def _local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    spatial = [0] * (x.dim() - 2)
    squares = pad(x * x, [(size - 1) // 2, *spatial], [size // 2, *spatial])
    windows = [slice_along(squares, 1, range(at, at + x.shape[1])) for at in range(size)]
    return x * (sum(windows[1:], windows[0]) * (alpha / size) + bias).pow(-beta)
