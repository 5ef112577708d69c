"""Convolutions, brought to the forms that torch-mlir lowers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..tracing import PLAIN_INTEGERS, UnsupportedError, emit, rewrite
from .shapes import cat, chunk, flip, pad_along, reshape, transpose

aten = torch.ops.aten
_MAX_GROUPS = 31  # torch-mlir's limit for a convolution that is not depthwise.


def per_axis(values: Sequence[int] | int, count: int) -> list[int]:
    """PyTorch lets one value stand for all axes."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * count if len(listed) == 1 else listed


@rewrite("conv1d", "conv2d", "conv3d", "conv1d.padding", "conv2d.padding", "conv3d.padding")
def _conv(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, groups = options
    if padding == "same":
        steps = zip(weight.shape[2:], per_axis(dilation, weight.dim() - 2), strict=True)
        reach = [(size - 1) * step for size, step in steps]
        padding = [total // 2 for total in reach]
        first = x.dim() - len(reach)
        x = pad_along(x, {first + axis: (0, total % 2) for axis, total in enumerate(reach)})
    padding = 0 if padding == "valid" else padding
    return _convolution(x, weight, bias, stride, padding, dilation, False, 0, groups)


@rewrite("conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input")
def _conv_transpose(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, extra, groups, dilation = options
    return _convolution(x, weight, bias, stride, padding, dilation, True, extra, groups)


@rewrite("convolution", "_convolution")
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    if not x.is_floating_point():
        raise UnsupportedError(PLAIN_INTEGERS)
    if x.dim() < weight.dim():
        return _convolution(x.unsqueeze(0), weight, bias, *options).squeeze(0)
    rank = weight.dim() - 2
    transposed, groups = options[3], options[5]
    stride, padding, dilation, extra = (per_axis(options[i], rank) for i in (0, 1, 2, 4))
    reach = [(size - 1) * step for size, step in zip(weight.shape[2:], dilation, strict=True)]
    axes = list(zip(x.shape[2:], reach, stride, padding, extra, strict=True))
    if groups > 1 and _needs_splitting(weight, transposed, groups):
        biases = [None] * groups if bias is None else chunk(bias, groups, 0)
        parts = zip(chunk(x, groups, 1), chunk(weight, groups, 0), biases, strict=True)
        return cat([_convolution(*part, *options[:5], 1) for part in parts], 1)
    if transposed and (groups > 1 or max(dilation) > 1 or rank == 3):
        # The same as a plain convolution of the spread input with the mirrored kernel.
        pads = {2 + i: (r - p, r - p + e - s + 1) for i, (_, r, s, p, e) in enumerate(axes)}
        x = pad_along(_spread(x, stride), pads)
        mirrored = flip(weight if groups > 1 else transpose(weight, 0, 1), range(2, weight.dim()))
        return _convolution(x, mirrored, bias, 1, 0, dilation, False, 0, groups)
    if not transposed and any((n + 2 * p - r - 1) % s >= n + p for n, r, s, p, _ in axes):
        # Along an axis, every window lies in the padding, and torch-mlir would crop all the input.
        x = pad_along(x, {2 + axis: (pad, pad) for axis, pad in enumerate(padding)})
        return _convolution(x, weight, bias, stride, 0, dilation, False, 0, groups)
    if transposed:
        sizes = [weight.shape[1], *((n - 1) * s - 2 * p + r + e + 1 for n, r, s, p, e in axes)]
    else:
        sizes = [weight.shape[0], *((n + 2 * p - r - 1) // s + 1 for n, r, s, p, _ in axes)]
    args = [x, weight, bias, stride, padding, dilation, transposed, extra, groups]
    return emit(aten.convolution.default, args, [x.shape[0], *sizes], x.dtype)


def _spread(x: Tensor, stride: Sequence[int]) -> Tensor:
    """Puts `stride - 1` zeros after each element, along each spatial axis."""
    for dim, step in enumerate(stride, 2):
        shape = list(x.shape)
        rows = reshape(x, [math.prod(shape[: dim + 1]), 1, -1])
        shape[dim] *= step
        x = reshape(pad_along(rows, {1: (0, step - 1)}), shape)
    return x


def _needs_splitting(weight: Tensor, transposed: bool, groups: int) -> bool:
    """Whether each group must become a convolution of its own."""
    if weight.dim() == 5:
        return True
    if transposed:
        return weight.shape[:2] != (groups, 1)
    return groups > _MAX_GROUPS and weight.shape[1] > 1
