"""Ops that move data by a fixed pattern: reshape, permute, slice, concatenate, pad and tile."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...pytorch.decompositions import TRAINING_MODE
from ..primitives import SHAPE, recorder
from ..tracing import Symbolic, UnsupportedError, emit, node_of, rewrite

aten = torch.ops.aten


def resized(shape: Sequence[int], dim: int, size: int) -> list[int]:
    return [*shape[:dim], size, *shape[dim + 1 :]]


def shape_operand(values: Sequence[int]) -> torch.fx.Node:
    return recorder().add("call_method", SHAPE, (), None, list(values))


@rewrite("alias", "clone", "contiguous", "detach", "lift_fresh", "resolve_conj", "resolve_neg")
@rewrite("item", "_local_scalar_dense")  # A run-time number is a tensor of one element.
@rewrite("view_of", library="prims")
def _identity(x: Tensor, *_: Any) -> Tensor:
    return x


@rewrite("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(x: Tensor, probability: float, training: bool) -> Tensor:
    if training and probability:
        raise UnsupportedError(TRAINING_MODE)
    return x


@rewrite("native_dropout")
def _native_dropout(x: Tensor, probability: float, training: bool | None) -> tuple[Tensor, Tensor]:
    return dropout(x, probability, training is not False), torch.ones((), dtype=torch.bool).expand(
        x.shape
    )


def _same_for_shape_alone(name: str) -> None:
    """These ops read nothing of their first operand but its shape and type."""

    @rewrite(name)
    def constant(x: Tensor, *args: Any) -> Any:
        op = getattr(aten, name.replace("empty", "zeros")).default
        names = [argument.name for argument in op._schema.arguments[1:]]
        return op(
            torch.zeros((), dtype=x.dtype).expand(x.shape), **dict(zip(names, args, strict=True))
        )


for _fill in ("empty", "full", "ones", "zeros"):
    _same_for_shape_alone(f"new_{_fill}")
    _same_for_shape_alone(f"{_fill}_like")


@rewrite("sym_size.int")
def _size(x: Tensor, dim: int) -> int:
    return x.shape[dim]


@rewrite("view", "reshape", "_unsafe_view", "_reshape_alias")
def reshape(x: Tensor, shape: Sequence[int], *_: Any) -> Tensor:
    if not isinstance(x, Symbolic):
        return x.reshape(shape)
    shape = [x.numel() // -math.prod(shape) if size == -1 else size for size in shape]
    if shape == list(x.shape):
        return x
    return emit(aten.view.default, [x, shape], shape, x.dtype)


def _register_reshape(op: Any) -> None:
    @rewrite(op._name.removeprefix("aten::"))
    def as_reshape(x: Tensor, *args: Any) -> Tensor:
        return reshape(x, op(torch.empty(()).expand(x.shape), *args).shape)


for _op in (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default):
    _register_reshape(_op)


@rewrite("flatten.using_ints")
def _flatten(x: Tensor, first: int, last: int) -> Tensor:
    rank = max(x.dim(), 1)
    return reshape(x, [*x.shape[: first % rank], -1, *x.shape[last % rank + 1 :]])


@rewrite("unflatten.int")
def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    return reshape(x, [*x.shape[: dim % x.dim()], *sizes, *x.shape[dim % x.dim() + 1 :]])


@rewrite("permute")
@rewrite("transpose", library="prims")
def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    dims = [dim % x.dim() for dim in dims]
    if not isinstance(x, Symbolic) or dims == sorted(dims):
        return x if dims == sorted(dims) else x.permute(dims)
    shape = x.shape
    return emit(aten.permute.default, [x, dims], [shape[dim] for dim in dims], x.dtype)


@rewrite("transpose.int")
def transpose(x: Tensor, first: int, second: int) -> Tensor:
    dims = list(range(x.dim()))
    if dims:
        dims[first], dims[second] = dims[second], dims[first]
    return permute(x, dims)


@rewrite("t")
def _t(x: Tensor) -> Tensor:
    return transpose(x, 0, -1)


@rewrite("expand", "broadcast_to")
def expand(x: Tensor, shape: Sequence[int], *_: Any) -> Tensor:
    shape = torch.empty(()).expand(x.shape).expand(shape).shape
    if not isinstance(x, Symbolic):
        return x.expand(shape)
    x = with_rank(unexpanded(x), len(shape))
    if x.shape == shape:
        return x
    return emit(aten.broadcast_to.default, [x, list(shape)], shape, x.dtype)


@rewrite("broadcast_in_dim", library="prims")
def _broadcast_in_dim(x: Tensor, shape: Sequence[int], dims: Sequence[int]) -> Tensor:
    sizes = dict(zip(dims, x.shape, strict=True))
    return expand(reshape(x, [sizes.get(dim, 1) for dim in range(len(shape))]), shape)


def unexpanded(x: Tensor) -> Tensor:
    """What `x` was expanded from. An op that broadcasts needs no more."""
    if not isinstance(x, Symbolic):
        return x[tuple(slice(None if stride else 1) for stride in x.stride())]
    expanded = x.node.target is aten.broadcast_to.default
    return Symbolic(x.node.all_input_nodes[0]) if expanded else x


def with_rank(x: Tensor, rank: int) -> Tensor:
    return x if x.dim() == rank else reshape(x, [1] * (rank - x.dim()) + list(x.shape))


@rewrite("repeat")
def _repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    x = with_rank(x, len(counts))
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    if shape == list(x.shape):
        return x
    return emit("tosa.tile", [x, shape_operand(counts)], shape, x.dtype)


@rewrite("slice.Tensor")
def slice_along(x: Tensor, dim: int, start: int | None, end: int | None, step: int = 1) -> Tensor:
    if isinstance(start, Tensor) or isinstance(end, Tensor):
        raise UnsupportedError("its bounds depend on the input")
    if not isinstance(x, Symbolic):
        return aten.slice.Tensor(x, dim, start, end, step)  # type: ignore[no-any-return]
    dim %= x.dim()
    kept = range(x.shape[dim])[start:end:step]
    shape = resized(x.shape, dim, len(kept))
    if len(kept) == x.shape[dim]:
        return x
    if not kept:
        return torch.zeros(shape, dtype=x.dtype)
    if step == 1 or len(kept) == 1:
        return emit(aten.slice.Tensor, [x, dim, kept[0], kept[-1] + 1, 1], shape, x.dtype)
    # Keep one column of rows of `step` elements, shifted left if the last row would be short.
    span = len(kept) * step
    first = max(min(kept[0], x.shape[dim] - span), kept[0] - step + 1, 0)
    x = slice_along(x, dim, first, first + span)
    x = pad_along(x, {dim: (0, span - x.shape[dim])})
    rows = reshape(x, [math.prod(shape[: dim + 1]), step, -1])
    return reshape(slice_along(rows, 1, kept[0] - first, kept[0] - first + 1), shape)


@rewrite("split_with_sizes", "unsafe_split_with_sizes")
def split(x: Tensor, sizes: Sequence[int], dim: int) -> list[Tensor]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [slice_along(x, dim, start, end) for start, end in bounds]


@rewrite("split.Tensor", "unsafe_split.Tensor")
def _split_evenly(x: Tensor, size: int, dim: int) -> list[Tensor]:
    return split(x, [size] * math.ceil(x.shape[dim] / size), dim)


@rewrite("chunk", "unsafe_chunk")
def chunk(x: Tensor, count: int, dim: int) -> list[Tensor]:
    return _split_evenly(x, math.ceil(x.shape[dim] / count), dim)


@rewrite("cat", "concat", "concatenate")
def cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    parts = [part for part in tensors if part.numel()]
    dtype = functools.reduce(torch.promote_types, [part.dtype for part in tensors])
    if len(parts) == 1:
        return parts[0].to(dtype)
    dim %= parts[0].dim()
    shape = resized(parts[0].shape, dim, sum(part.shape[dim] for part in parts))
    nodes = [node_of(part if part.dtype == dtype else part.to(dtype)) for part in parts]
    return emit(aten.cat.default, [nodes, dim], shape, dtype)


@rewrite("stack")
def _stack(tensors: Sequence[Tensor], dim: int) -> Tensor:
    shape = list(tensors[0].shape)
    shape.insert(dim % (len(shape) + 1), 1)
    return cat([reshape(part, shape) for part in tensors], dim)


@rewrite("flip")
@rewrite("rev", library="prims")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    dims = [dim % x.dim() for dim in dims if x.dim() and x.shape[dim] > 1]
    return emit(aten.flip.default, [x, dims], x.shape, x.dtype) if dims else x


def pad_along(x: Tensor, amounts: dict[int, tuple[int, int]], value: float = 0) -> Tensor:
    """Pads each dimension before and after. A negative amount crops."""
    for dim, (before, after) in amounts.items():
        x = slice_along(x, dim, max(-before, 0), x.shape[dim] + min(after, 0))
    pads = [[max(side, 0) for side in amounts.get(dim, (0, 0))] for dim in range(x.dim())]
    if not any(map(any, pads)):
        return x
    shape = [size + sum(sides) for size, sides in zip(x.shape, pads, strict=True)]
    if not x.numel():
        return torch.tensor(value, dtype=x.dtype).expand(shape)
    operands = [x, shape_operand([*itertools.chain(*pads)]), torch.tensor([value], dtype=x.dtype)]
    return emit("tosa.pad", operands, shape, x.dtype)


def pads_by_dim(x: Tensor, pads: Sequence[int]) -> dict[int, tuple[int, int]]:
    """PyTorch lists pads in pairs, from the last dimension back."""
    return {x.dim() - 1 - i: (pads[2 * i], pads[2 * i + 1]) for i in range(len(pads) // 2)}


@rewrite("constant_pad_nd")
def _constant_pad(x: Tensor, pads: Sequence[int], value: float) -> Tensor:
    return pad_along(x, pads_by_dim(x, pads), value)
