"""Reading and writing by index. Indices that are known become slices where they can."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..tracing import Symbolic, UnsupportedError, emit, rewrite
from .casts import convert
from .shapes import (
    cat,
    expand,
    pads_by_dim,
    permute,
    reshape,
    resized,
    slice_along,
    with_rank,
)

_MAX_SLICES = 16  # Beyond this, one gather is the smaller graph.


def take(x: Tensor, dim: int, positions: Any) -> Tensor:
    """Picks positions that are known at compile time."""
    positions = np.asarray(positions, np.int64)
    if not 0 <= positions.min() <= positions.max() < x.shape[dim]:
        raise UnsupportedError(f"an index is outside 0..{x.shape[dim] - 1}")
    steps = np.diff(positions)
    if steps.size and steps[0] > 1 and (steps == steps[0]).all():
        return slice_along(x, dim, int(positions[0]), int(positions[-1]) + 1, int(steps[0]))
    if np.count_nonzero(steps != 1) >= _MAX_SLICES:
        return _gather_along(x, dim, torch.from_numpy(positions))
    runs = np.split(positions, np.flatnonzero(steps != 1) + 1)
    return cat([slice_along(x, dim, int(run[0]), int(run[-1]) + 1) for run in runs], dim)


def _gather(values: Tensor, indices: Tensor) -> Tensor:
    """TOSA's gather: values [N, K, C] and indices [N, W] give [N, W, C]."""
    if values.dtype == torch.bool:
        return _gather(convert(values, torch.int8), indices) != 0
    if isinstance(indices, Symbolic) and not values.is_floating_point():
        indices = indices.clamp(0, values.shape[1] - 1)  # For real values, the rules do it.
    operands = [values, indices if indices.dtype == torch.int64 else convert(indices, torch.int32)]
    return emit("tosa.gather", operands, [*indices.shape, values.shape[2]], values.dtype)


def _gather_along(x: Tensor, dim: int, index: Tensor) -> Tensor:
    outer = math.prod(x.shape[:dim])
    indices = expand(reshape(index, [1, -1]), [outer, -1])
    picked = _gather(reshape(x, [outer, x.shape[dim], -1]), indices)
    return reshape(picked, resized(x.shape, dim, index.numel()))


def _pick(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Replaces one dimension by those of `index`."""
    dim %= x.dim()
    if isinstance(index, Symbolic):
        picked = _gather_along(x, dim, index)
    else:
        picked = take(x, dim, index.flatten().numpy())
    return reshape(picked, [*x.shape[:dim], *index.shape, *x.shape[dim + 1 :]])


def _from_start(index: Tensor, size: int) -> Tensor:
    index = convert(index, torch.int64)
    if isinstance(index, Symbolic):
        index = index.clamp(-size, size - 1)  # Bounds the arithmetic on it, for any input.
    return torch.where(index < 0, index + size, index)


@rewrite("embedding")
def _embedding(table: Tensor, index: Tensor, *_: Any) -> Tensor:
    return _pick(table, 0, index)


@rewrite("one_hot")
def _one_hot(index: Tensor, classes: int) -> Tensor:
    if classes < 1:
        raise UnsupportedError("the number of classes depends on the data")
    return convert(index.unsqueeze(-1) == torch.arange(classes), torch.int64)


@rewrite("index_select")
def _index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return _pick(x, dim, reshape(index, [-1])) if x.dim() else x


@rewrite("select.int")
def _select(x: Tensor, dim: int, index: int | Tensor) -> Tensor:
    dim %= x.dim()
    if isinstance(index, Tensor):
        return _pick(x, dim, reshape(_from_start(index, x.shape[dim]), []))
    index %= x.shape[dim]
    return reshape(slice_along(x, dim, index, index + 1), [*x.shape[:dim], *x.shape[dim + 1 :]])


@rewrite("unbind.int")
def _unbind(x: Tensor, dim: int) -> list[Tensor]:
    return [_select(x, dim, index) for index in range(x.shape[dim])]


@rewrite("index.Tensor", "_unsafe_index.Tensor")
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given: dict[int, Tensor] = {}
    dim = 0
    for index in indices:
        parts = [index]
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            if isinstance(index, Symbolic):
                raise UnsupportedError("the shape of its result depends on the data")
            parts = list(index.nonzero().unbind(1))
        given.update({dim + i: part for i, part in enumerate(parts) if part is not None})
        dim += len(parts)
    dims = list(given)
    # As in NumPy, indexed dimensions that are not neighbours move to the front.
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    others = [dim for dim in range(x.dim()) if dim not in given]
    flat, *rest = (_from_start(index, x.shape[dim]) for dim, index in given.items())
    for dim, index in zip(dims[1:], rest, strict=True):
        flat = flat * x.shape[dim] + index
    x = permute(x, [*others[:first], *dims, *others[first:]])
    return _pick(reshape(x, [*x.shape[:first], -1, *x.shape[first + len(dims) :]]), first, flat)


@rewrite("gather")
def _gather_elements(x: Tensor, dim: int, index: Tensor, *_: Any) -> Tensor:
    if not x.dim() or not index.dim():
        return _pick(reshape(x, [-1]), 0, index)
    dim %= x.dim()
    for other in range(x.dim()):
        x = x if other == dim else slice_along(x, other, 0, index.shape[other])
    x, index = x.movedim(dim, -1), index.movedim(dim, -1)
    picked = _gather(reshape(x, [-1, x.shape[-1], 1]), reshape(index, [-1, index.shape[-1]]))
    return reshape(picked, index.shape).movedim(-1, dim)


@rewrite("slice_scatter")
def _slice_scatter(x: Tensor, part: Tensor, dim: int, start: Any, end: Any, step: int) -> Tensor:
    dim %= x.dim()
    size = x.shape[dim]
    written = range(size)[start:end:step]
    if not written:
        return x
    part = convert(part, x.dtype)
    if step == 1:
        before, after = (
            slice_along(x, dim, 0, written.start),
            slice_along(x, dim, written.stop, size),
        )
        return cat([before, part, after], dim)
    positions = np.arange(size)
    positions[start:end:step] = size + np.arange(len(written))
    return take(cat([x, part], dim), dim, positions)


@rewrite("select_scatter")
def _select_scatter(x: Tensor, part: Tensor, dim: int, index: int) -> Tensor:
    index %= x.shape[dim]
    return _slice_scatter(x, part.unsqueeze(dim), dim, index, index + 1, 1)


def _numbered(x: Tensor) -> Tensor:
    """Each element's position. Running an op on these shows where it moves the elements."""
    return torch.arange(x.numel()).reshape(x.shape)


@rewrite("index_put", "_unsafe_index_put")
def _index_put(x: Tensor, indices: Sequence[Any], value: Tensor, accumulate: bool) -> Tensor:
    if accumulate:
        raise UnsupportedError("it adds by index")
    if not any(isinstance(index, Symbolic) for index in indices):
        origins = torch.ops.aten.index_put(_numbered(x), indices, _numbered(value) + x.numel())
        return _pick(cat([x.flatten(), value.flatten()], 0), 0, origins)
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype in (torch.int32, torch.int64):
        [(dim, index)] = given
        rows = expand(value, [*x.shape[:dim], *index.shape, *x.shape[dim + 1 :]])
        rows = reshape(rows, resized(x.shape, dim, index.numel()))
        return _index_copy(x, dim, _from_start(index, x.shape[dim]), rows)
    mask = indices[0]
    if len(indices) > 1 or mask.dtype != torch.bool or value.numel() > 1:
        raise UnsupportedError("where it writes depends on the input")
    mask = reshape(mask, [*mask.shape, *[1] * (x.dim() - mask.dim())])
    return x.masked_fill(mask, reshape(value, []))


@rewrite("index_copy")
def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """At run-time positions, as in a key-value cache, it chooses between old and new at each."""
    if not x.dim():
        return reshape(source, [])
    dim %= x.dim()
    size, index = x.shape[dim], reshape(index, [-1])
    source = with_rank(source, x.dim())
    if not isinstance(index, Symbolic):
        origins = torch.arange(size).index_copy(0, index, size + torch.arange(len(index)))
        return take(cat([x, source], dim), dim, origins.numpy())
    matches = reshape(index, [-1, 1]) == torch.arange(size)
    if len(index) > 1:  # Each position picks the last row that is written to it.
        rows = torch.where(matches, torch.arange(len(index))[:, None], 0).amax(0)
        source = _gather_along(source, dim, rows)
    is_written = reshape(matches.any(0), resized([1] * x.dim(), dim, size))
    return torch.where(is_written, source, x)


@rewrite("diagonal")
def _diagonal(x: Tensor, *options: int) -> Tensor:
    return _pick(x.flatten(), 0, _numbered(x).diagonal(*options))


def as_strided(x: Tensor, traced: Tensor, view: Tensor) -> Tensor:
    """`traced` and `view` show how `x` and the result lay in memory at export."""

    def placed(memory: Tensor, like: Tensor) -> Tensor:
        return memory.as_strided(like.shape, like.stride(), like.storage_offset())

    def end(like: Tensor) -> int:
        return int(like.storage_offset() + np.dot(np.subtract(like.shape, 1), like.stride())) + 1

    memory = torch.full([max(end(traced), end(view))], -1)
    placed(memory, traced).copy_(_numbered(x))
    return _pick(x.flatten(), 0, placed(memory, view))


@rewrite("unfold")
def _unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if not x.dim():
        return reshape(x, [size])
    dim %= x.dim()
    return _pick(x, dim, torch.arange(x.shape[dim]).unfold(0, size, step)).movedim(dim + 1, -1)


def _pad(x: Tensor, pads: Sequence[int], mode: str) -> Tensor:
    for dim, sides in pads_by_dim(x, pads).items():
        positions = torch.nn.functional.pad(torch.arange(x.shape[dim])[None, None], sides, mode)
        x = take(x, dim, positions.flatten().numpy())
    return x


for _rank in (1, 2, 3):
    rewrite(f"reflection_pad{_rank}d")(lambda x, pads: _pad(x, pads, "reflect"))
    rewrite(f"replication_pad{_rank}d")(lambda x, pads: _pad(x, pads, "replicate"))
