"""Convolutions and pools. ONNX may pad the two ends of an axis unequally, and PyTorch may not."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..tensors import Unsupported, require
from .movement import pad, slice_along
from .table import op


class _Window(NamedTuple):
    """Each list has an entry for each spatial axis."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    begins: list[int]
    ends: list[int]

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def padded_by(self, totals: list[int], auto_pad: str) -> "_Window":
        """The odd one goes at the end for SAME_UPPER, and otherwise at the beginning."""
        less, more = [x // 2 for x in totals], [x - x // 2 for x in totals]
        begins, ends = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
        return self._replace(begins=begins, ends=ends)


def _declared(
    kernel: Any,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
) -> _Window:
    rank = len(kernel)
    require(1 <= rank <= 3, f"a window of {rank} axes")
    ones, pads = [1] * rank, pads or [0] * 2 * rank
    return _Window(list(kernel), strides or ones, dilations or ones, pads[:rank], pads[rank:])


def _window(x: Tensor, kernel: Any, auto_pad: str = "NOTSET", **attributes: Any) -> _Window:
    window = _declared(kernel, **attributes)
    if auto_pad == "NOTSET":
        return window
    totals = [
        0 if auto_pad == "VALID" else max((math.ceil(size / stride) - 1) * stride + span - size, 0)
        for size, stride, span in zip(x.shape[2:], window.strides, window.spans, strict=True)
    ]
    return window.padded_by(totals, auto_pad)


def _function(name: str, window: _Window) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = getattr(functional, f"{name}{len(window.kernel)}d")
    return function


@op("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    **attributes: Any,
) -> Tensor:
    window = _window(x, weight.shape[2:], **attributes)
    padding = window.begins
    if window.begins != window.ends:
        x, padding = pad(x, window.begins, window.ends), [0] * len(padding)
    convolve = _function("conv", window)
    return convolve(x, weight, bias, window.strides, padding, window.dilations, group)


@op("ConvTranspose")
def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    auto_pad: str = "NOTSET",
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    **attributes: Any,
) -> Tensor:
    window = _declared(weight.shape[2:], **attributes)
    axes = range(len(window.kernel))
    sizes, extra = x.shape[2:], output_padding or [0] * len(axes)
    whole = [(sizes[i] - 1) * window.strides[i] + window.spans[i] + extra[i] for i in axes]
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [sizes[i] * window.strides[i] for i in axes]
    if output_shape:
        totals = [whole[i] - output_shape[i - len(axes)] for i in axes]
        window = window.padded_by([max(total, 0) for total in totals], auto_pad)
        extra = [extra[i] + max(-totals[i], 0) for i in axes]
        whole = [whole[i] + max(-totals[i], 0) for i in axes]
    # PyTorch crops both ends alike, and then gives some back at the end.
    crops = [min(window.begins[i], window.ends[i]) for i in axes]
    convolve = _function("conv_transpose", window)
    result = convolve(x, weight, bias, window.strides, crops, extra, group, window.dilations)
    for i in axes:
        kept = range(window.begins[i] - crops[i], whole[i] - window.ends[i] - crops[i])
        result = slice_along(result, i + 2, kept)
    return result


def _output_sizes(x: Tensor, window: _Window, begins: Any, ends: Any, ceil_mode: int) -> list[int]:
    counts = []
    for size, stride, span, begin, end in zip(
        x.shape[2:], window.strides, window.spans, begins, ends, strict=True
    ):
        count = (math.ceil if ceil_mode else math.floor)((size + begin + end - span) / stride) + 1
        starts_in_padding = ceil_mode and (count - 1) * stride >= size + begin
        counts.append(count - bool(starts_in_padding))
    return counts


def _pool_ignoring_pads(
    x: Tensor, window: _Window, ceil_mode: int, pool: Callable[[list[int], bool], Tensor]
) -> Tensor | None:
    """Finds equal pads whose windows include the wanted ones, and drops the others."""
    wanted = _output_sizes(x, window, window.begins, window.ends, ceil_mode)
    axes = range(len(wanted))
    for ceil in (False, True):
        pads, skipped = list(window.begins), [0] * len(axes)
        for i in axes:
            while _output_sizes(x, window, pads, pads, ceil)[i] < wanted[i] + skipped[i]:
                pads[i] += window.strides[i]
                skipped[i] += 1
        # A first choice that needs extra windows loses to `ceil`, if that needs none.
        fits_ceil = _output_sizes(x, window, window.begins, window.begins, True) == wanted
        if any(pads[i] > window.kernel[i] // 2 for i in axes) or (any(skipped) and fits_ceil):
            continue
        result = pool(pads, ceil)
        for i in axes:
            result = slice_along(result, i + 2, range(skipped[i], skipped[i] + wanted[i]))
        return result
    return None


@op("MaxPool")
def _max_pool(
    x: Tensor, *, kernel_shape: Any, ceil_mode: int = 0, storage_order: int = 0, **attributes: Any
) -> Tensor:
    window = _window(x, kernel_shape, **attributes)

    def pool(pads: list[int], ceil: bool) -> Tensor:
        function = _function("max_pool", window)
        return function(x, window.kernel, window.strides, pads, window.dilations, ceil)

    if (result := _pool_ignoring_pads(x, window, ceil_mode, pool)) is not None:
        return result
    wanted = _output_sizes(x, window, window.begins, window.ends, ceil_mode)
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    x = pad(x, window.begins, window.ends, lowest)
    result = pool([0] * len(wanted), bool(ceil_mode))
    for axis, count in enumerate(wanted, 2):
        result = slice_along(result, axis, range(count))
    return result


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Any,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **attributes: Any,
) -> Tensor:
    window = _window(x, kernel_shape, **attributes)
    require(set(window.dilations) == {1}, "its dilations")
    function = _function("avg_pool", window)
    if count_include_pad:
        wanted = _output_sizes(x, window, window.begins, window.ends, ceil_mode)
        pads = window.begins
        if pads != window.ends or any(p > k // 2 for p, k in zip(pads, window.kernel, strict=True)):
            x, pads = pad(x, window.begins, window.ends), [0] * len(pads)
        result = function(x, window.kernel, window.strides, pads, bool(ceil_mode), True)
        for axis, count in enumerate(wanted, 2):
            result = slice_along(result, axis, range(count))
        return result

    def pool(pads: list[int], ceil: bool) -> Tensor:
        return function(x, window.kernel, window.strides, pads, ceil, False)

    if (pooled := _pool_ignoring_pads(x, window, ceil_mode, pool)) is None:
        raise Unsupported("pads of more than half the kernel")
    return pooled


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.dim())), True)


@op("GlobalMaxPool")
def _global_max_pool(x: Tensor) -> Tensor:
    return x.amax(list(range(2, x.dim())), True)
