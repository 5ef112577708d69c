"""Pools go straight to TOSA: torch-mlir misplaces some ceil-mode and adaptive windows."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..tracing import PLAIN_INTEGERS, UnsupportedError, emit, rewrite, unsupported
from .arithmetic import div, mul
from .convolution import per_axis
from .indexing import take
from .shapes import cat, pad_along, permute, reshape, slice_along


class _Window(NamedTuple):
    """How a pool moves along one axis."""

    size: int = 1
    stride: int = 1
    before: int = 0
    outputs: int = 1
    dilation: int = 1

    def after(self, length: int) -> int:
        """How far the last window passes the end; negative if it stops short."""
        return (self.outputs - 1) * self.stride + self.size - self.before - length


def _windows(x: Tensor, rank: int, ceil_mode: bool, *options: Any) -> list[_Window]:
    kernel, stride, padding, dilation = options
    axes = (per_axis(values, rank) for values in (kernel, stride or kernel, padding, dilation))
    windows = []
    for length, size, step, pad, gap in zip(x.shape[-rank:], *axes, strict=True):
        room = length + 2 * pad - gap * (size - 1) - 1
        count = (math.ceil(room / step) if ceil_mode else room // step) + 1
        if ceil_mode and (count - 1) * step >= length + pad:  # It would start in the padding.
            count -= 1
        windows.append(_Window(size, step, pad, count, gap))
    return windows


def on_images(x: Tensor, rank: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function on NHWC images to the last one or two dimensions."""
    leading = x.shape[:-rank]
    batch = math.prod(leading[:-1])
    images = reshape(x, [batch, -1, x.shape[-2] if rank == 2 else 1, x.shape[-1]])
    result = permute(function(permute(images, [0, 2, 3, 1])), [0, 3, 1, 2])
    return reshape(result, [*leading, *result.shape[-rank:]])


def _pool(kind: str, x: Tensor, windows: Sequence[_Window]) -> Tensor:
    """Padding does not count. A 3-D pool is one over height and width, then one over depth."""
    if not x.is_floating_point():
        raise UnsupportedError(PLAIN_INTEGERS)
    if len(windows) == 3:
        x = _pool(kind, x, windows[1:])
        area = x.shape[-2] * x.shape[-1]
        deep = _pool(kind, reshape(x, [*x.shape[:-2], area]), [windows[0], _Window(outputs=area)])
        return reshape(deep, [*deep.shape[:-1], *x.shape[-2:]])
    both = [_Window(), *windows][-2:]

    def pool(images: Tensor) -> Tensor:
        pads = []
        for dim, window in enumerate(both, 1):
            after = window.after(images.shape[dim])
            images = pad_along(images, {dim: (0, min(after, 0))})
            pads += [window.before, max(after, 0)]
        sizes, strides, _, counts, _ = zip(*both, strict=True)
        attributes: dict[str, Any] = {"kernel": sizes, "stride": strides, "pad": pads}
        operands = [images]
        if kind == "avg":
            attributes["acc_type"] = "f32"
            operands += [torch.zeros(1)] * 2
        shape = [images.shape[0], *counts, images.shape[3]]
        return emit(f"tosa.{kind}_pool2d", operands, shape, images.dtype, attributes)

    return on_images(x, len(windows), pool)


def _max_pool(rank: int, x: Tensor, *options: Any) -> Tensor:
    windows = _windows(x, rank, options[4], *options[:4])
    if x.is_floating_point() and all(window.dilation == 1 for window in windows):
        return _pool("max", x, windows)
    for dim, window in enumerate(windows, x.dim() - rank):
        starts = np.arange(window.outputs) * window.stride - window.before
        taps = starts + np.arange(window.size)[:, None] * window.dilation
        # A tap in the padding reads its window's first real element again.
        first = np.where(starts < 0, starts % window.dilation, starts)
        taps = np.where((taps >= 0) & (taps < x.shape[dim]), taps, first)
        x = functools.reduce(torch.maximum, [take(x, dim, tap) for tap in taps])
    return x


def _avg_pool(rank: int, x: Tensor, *options: Any) -> Tensor:
    kernel, stride, padding, ceil_mode, count_padding = options[:5]
    divisor = options[5] if rank > 1 else None
    windows = _windows(x, rank, ceil_mode, kernel, stride, padding, 1)
    if count_padding or divisor:
        pads = {}
        for dim, window in enumerate(windows, x.dim() - rank):
            after = window.after(x.shape[dim])
            # What ceil mode adds beyond the padding never counts, unless the divisor is fixed.
            pads[dim] = (window.before, after if divisor else min(after, window.before))
        x = pad_along(x, pads)
        windows = [window._replace(before=0) for window in windows]
    average = _pool("avg", x, windows)
    return div(mul(average, math.prod(w.size for w in windows)), divisor) if divisor else average


def _adaptive_pool(kind: str, rank: int, x: Tensor, sizes: Sequence[int]) -> Tensor:
    reduce = torch.mean if kind == "avg" else torch.amax
    counts = dict(enumerate(per_axis(sizes, rank), x.dim() - rank))
    if all(count == 1 for count in counts.values()):
        return reduce(x, list(counts), True)
    windows = []
    for dim, count in counts.items():
        length = x.shape[dim]
        spans = [(i * length // count, -(-(i + 1) * length // count)) for i in range(count)]
        size, stride = spans[0][1], spans[1][0] if count > 1 else 1
        if stride and spans == [(i * stride, i * stride + size) for i in range(count)]:
            windows.append(_Window(size, stride, 0, count))
        else:
            x = cat([reduce(slice_along(x, dim, *span), dim, True) for span in spans], dim)
            windows.append(_Window(outputs=count))
    return x if all(window.size == 1 for window in windows) else _pool(kind, x, windows)


def _with_indices(pool: Callable[..., Tensor], *args: Any) -> tuple[Tensor, Tensor]:
    values = pool(*args)
    return values, unsupported("the indices of a max pool are used", values.shape, torch.int64)


for _rank in (1, 2, 3):
    _max = functools.partial(_max_pool, _rank)
    _adaptive_max = functools.partial(_adaptive_pool, "max", _rank)
    _adaptive_avg = functools.partial(_adaptive_pool, "avg", _rank)
    rewrite(f"max_pool{_rank}d")(_max)
    rewrite(f"max_pool{_rank}d_with_indices")(functools.partial(_with_indices, _max))
    rewrite(f"avg_pool{_rank}d")(functools.partial(_avg_pool, _rank))
    rewrite(f"adaptive_max_pool{_rank}d")(functools.partial(_with_indices, _adaptive_max))
    rewrite(f"adaptive_avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d")(_adaptive_avg)
