"""Reductions, and softmax and the norms in the plain forms that the compiler's rules expect."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..tracing import UnsupportedError, emit, rewrite, unsupported
from .arithmetic import add, div, mul, sub
from .casts import convert
from .integers import is_unbounded, sum_by_halves
from .shapes import pad_along, reshape, resized

aten = torch.ops.aten
Dims = Sequence[int] | int | None


def _axes(x: Tensor, dims: Dims) -> list[int]:
    listed = [dims] if isinstance(dims, int) else dims or range(x.dim())
    return sorted(dim % x.dim() for dim in listed) if x.dim() else []


def _count(x: Tensor, dims: Dims) -> int:
    return math.prod(x.shape[axis] for axis in _axes(x, dims))


def _reduce(kind: str, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    axes = _axes(x, dims)
    for axis in axes:
        if x.shape[axis] > 1:
            shape = resized(x.shape, axis, 1)
            x = emit(f"tosa.reduce_{kind}", [x], shape, x.dtype, {"axis": axis})
    return x if keepdim else reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


@rewrite("sum.dim_IntList")
def _sum(x: Tensor, dims: Dims, keepdim: bool, dtype: torch.dtype | None = None) -> Tensor:
    x = convert(x, dtype)
    wide = x if x.is_floating_point() else convert(x, torch.int64)
    total = functools.partial(_reduce, "sum", dims=dims, keepdim=keepdim)
    return convert(sum_by_halves(wide, total) if is_unbounded(wide) else total(wide), dtype)


@rewrite("mean.dim")
def mean(x: Tensor, dims: Dims, keepdim: bool, dtype: torch.dtype | None = None) -> Tensor:
    return div(_sum(x, dims, keepdim, dtype), _count(x, dims))


def _extreme(kind: str, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    wide = x if x.dtype.is_signed else convert(x, torch.int32)
    return convert(_reduce(kind, wide, dims, keepdim), x.dtype)


def _position(kind: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None or not x.dim():
        return reshape(_position(kind, reshape(x, [-1]), 0, False), [1] * x.dim() * keepdim)
    dim %= x.dim()
    if not x.is_floating_point():
        x = convert(x, torch.float32)  # TOSA's argmax takes no int32; the rules find a way.
    shape = [*x.shape[:dim], *x.shape[dim + 1 :]]
    found = emit("tosa.argmax", [x if kind == "max" else -x], shape, torch.int64, {"axis": dim})
    return reshape(found, resized(x.shape, dim, 1)) if keepdim else found


def _extreme_and_position(kind: str, x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _extreme(kind, x, dim, keepdim), _position(kind, x, dim, keepdim)


@rewrite("topk")
def _top_one(x: Tensor, count: int, dim: int, largest: bool, *_: Any) -> tuple[Tensor, Tensor]:
    if count != 1:
        raise UnsupportedError("TOSA cannot sort, so k must be 1")
    return _extreme_and_position("max" if largest else "min", x, dim, True)


def _truth(kind: str, x: Tensor, *args: Any) -> Tensor:
    truths = convert(x, torch.bool)
    is_over_no_axis = args and isinstance(args[0], list | tuple) and not args[0]
    result = truths if is_over_no_axis else _reduce(kind, truths, *args)
    return convert(result, torch.uint8) if x.dtype == torch.uint8 else result


rewrite("sum")(lambda x, dtype: _sum(x, None, False, dtype))
rewrite("mean")(lambda x, dtype: mean(x, None, False, dtype))
for _kind in ("max", "min"):
    rewrite(_kind, f"a{_kind}")(functools.partial(_extreme, _kind))
    rewrite(f"arg{_kind}")(functools.partial(_position, _kind))
    rewrite(f"{_kind}.dim")(functools.partial(_extreme_and_position, _kind))
for _kind in ("any", "all"):
    rewrite(_kind, f"{_kind}.dim", f"{_kind}.dims")(functools.partial(_truth, _kind))


@rewrite("cumsum")
def _cumsum(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    """Adds shifted copies, doubling the shift each time."""
    x = convert(x, dtype or (x.dtype if x.is_floating_point() else torch.int64))
    for axis in _axes(x, dim):
        for level in range((x.shape[axis] - 1).bit_length()):
            x = add(x, pad_along(x, {axis: (2**level, -(2**level))}))
    return x


@rewrite("var.correction")
def _var(x: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> Tensor:
    centered = sub(x, mean(x, dims, True))
    freedom = _count(x, dims) - (1 if correction is None else correction)
    return div(_sum(mul(centered, centered), dims, keepdim), max(freedom, 0))


@rewrite("var_mean.correction")
def _var_mean(x: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> tuple[Tensor, ...]:
    return _var(x, dims, correction, keepdim), mean(x, dims, keepdim)


rewrite("var_mean.dim")(lambda x, dims, unbiased, keep: _var_mean(x, dims, int(unbiased), keep))
rewrite("var")(lambda x, unbiased: _var(x, None, int(unbiased), False))
rewrite("var.dim")(lambda x, dims, unbiased, keepdim: _var(x, dims, int(unbiased), keepdim))


def _below_maximum(x: Tensor, dim: int) -> Tensor:
    x = convert(x, torch.float32)
    return sub(x, _reduce("max", x, dim, True))


@rewrite("softmax.int", "_softmax")
def softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    powers = _below_maximum(x, dim).exp()
    return mul(powers, _sum(powers, dim, True).reciprocal())


@rewrite("log_softmax.int", "_log_softmax")
def _log_softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    shifted = _below_maximum(x, dim)
    return sub(shifted, _sum(shifted.exp(), dim, True).log())


@rewrite("logsumexp")
def _logsumexp(x: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    x = convert(x, torch.float32)
    top = _reduce("max", x, dims, True)
    rest = _sum(sub(x, top).exp(), dims, keepdim).log()
    return add(rest, reshape(top, rest.shape))


def _normalize(x: Tensor, dims: Dims, eps: float, center: bool = True) -> Tensor:
    x = sub(x, mean(x, dims, True)) if center else x
    return mul(x, add(mean(mul(x, x), dims, True), eps).rsqrt())


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else mul(x, weight)
    return x if bias is None else add(x, bias)


def _by_channel(x: Tensor, *vectors: Tensor | None) -> list[Any]:
    shape = [-1] + [1] * (x.dim() - 2)
    return [None if vector is None else reshape(vector, shape) for vector in vectors]


@rewrite("layer_norm")
def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float, *_: Any
) -> Tensor:
    return _affine(_normalize(x, range(-len(shape), 0), eps), weight, bias)


@rewrite("rms_norm")
def _rms_norm(x: Tensor, shape: Sequence[int], weight: Any, eps: float | None) -> Tensor:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _affine(_normalize(x, range(-len(shape), 0), eps, center=False), weight, None)


@rewrite("group_norm")
def _group_norm(x: Tensor, groups: int, weight: Any, bias: Any, eps: float, *_: Any) -> Tensor:
    normal = _normalize(reshape(x, [x.shape[0], groups, -1]), -1, eps)
    return _affine(reshape(normal, x.shape), *_by_channel(x, weight, bias))


def _with_statistics(normal: Tensor) -> tuple[Tensor, ...]:
    """The `native` norms also return what only their gradients need."""
    return normal, *[unsupported("a norm's saved statistics are used", (), normal.dtype)] * 2


rewrite("native_layer_norm")(lambda *args: _with_statistics(_layer_norm(*args)))
rewrite("native_group_norm")(
    lambda x, weight, bias, _n, _c, _area, groups, eps: _with_statistics(
        _group_norm(x, groups, weight, bias, eps)
    )
)
