"""Ops that make, reshape, cut and join tensors."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..tensors import axis_in, known_list, known_number, require, require_size
from .table import op

_PAD_MODES = ("reflect", "edge", "wrap")  # NumPy has the same names.


def reshape(x: Tensor, shape: Any) -> Tensor:
    return x if list(x.shape) == list(shape) else x.reshape(list(shape))


@op("Constant")
def _constant(**attributes: Any) -> Tensor:
    [(kind, value)] = attributes.items()
    require(not kind.startswith(("sparse", "value_string")), f"its {kind}")
    if kind == "value":
        return value  # type: ignore[no-any-return]
    return torch.tensor(value, dtype=torch.float32 if "float" in kind else torch.int64)


@op("ConstantOfShape")
def _constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return (torch.zeros(()) if value is None else value.reshape(())).expand(
        known_list(shape, "shape")
    )


@op("Range")
def _range(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, end, step = (known_number(x, "range") for x in (start, limit, delta))
    count = max(math.ceil((end - first) / step), 0)
    require_size(count)
    values: Tensor = torch.arange(count) * step + first
    return values.to(start.dtype)


@op("Shape")
def _shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64)


@op("Size")
def _size(x: Tensor) -> Tensor:
    return torch.tensor(x.numel())


@op("Reshape")
def _reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = known_list(shape, "shape")
    return reshape(x, [size if size or allowzero else x.shape[i] for i, size in enumerate(sizes)])


@op("Flatten")
def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@op("Squeeze")
def _squeeze(x: Tensor, axes: Any = None) -> Tensor:
    dropped = {axis_in(axis, x.dim()) for axis in known_list(axes, "axes")}
    dropped = dropped or {axis for axis, size in enumerate(x.shape) if size == 1}
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@op("Unsqueeze")
def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    added = known_list(axes, "axes")
    shape = list(x.shape)
    for axis in sorted(axis_in(axis, x.dim() + len(added)) for axis in added):
        shape.insert(axis, 1)
    return reshape(x, shape)


@op("Transpose")
def _transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.permute(list(reversed(range(x.dim()))) if perm is None else perm)


@op("Expand")
def _expand(x: Tensor, shape: Tensor) -> Tensor:
    wanted = np.broadcast_shapes(tuple(x.shape), tuple(known_list(shape, "shape")))
    return x if wanted == x.shape else x.expand(wanted)


@op("Tile")
def _tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = known_list(repeats, "repeats")
    require_size(x.numel() * math.prod(counts))
    return x.repeat(counts)


@op("Concat")
def _concat(*inputs: Tensor, axis: int) -> Tensor:
    parts = [x for x in inputs if x.numel()] or list(inputs)
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


@op("Split")
def _split(
    x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0, output_count: int
) -> list[Tensor]:
    size = x.shape[axis]
    part = math.ceil(size / output_count)
    even = [max(min(part, size - part * index), 0) for index in range(output_count)]
    return list(x.split_with_sizes(known_list(split, "sizes") or even, axis))


@op("Slice")
def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None) -> Tensor:
    firsts, lasts = known_list(starts, "starts"), known_list(ends, "ends")
    along = known_list(axes, "axes") or range(len(firsts))
    strides = known_list(steps, "steps") or [1] * len(firsts)
    for axis, start, end, step in zip(along, firsts, lasts, strides, strict=True):
        size = x.shape[axis]
        picked = range(size)[max(start, -size) : end : step]  # Unlike Python, ONNX clamps a start.
        if step < 0:
            x, picked = x.flip(axis), range(size - 1 - picked.start, size - 1 - picked.stop, -step)
        x = slice_along(x, axis, picked)
    return x


def slice_along(x: Tensor, axis: int, picked: range) -> Tensor:
    if len(picked) == x.shape[axis]:
        return x
    step = picked.step if len(picked) > 1 else 1
    end = picked[-1] + 1 if picked else picked.start
    sliced: Tensor = torch.ops.aten.slice.Tensor(x, axis, picked.start, end, step)
    return sliced


@op("Pad")
def _pad(
    x: Tensor, pads: Tensor, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Tensor:
    amounts = known_list(pads, "pads")
    along = [axis_in(axis, x.dim()) for axis in known_list(axes, "axes")] or range(x.dim())
    begins, ends = [0] * x.dim(), [0] * x.dim()
    for axis, begin, end in zip(along, amounts[: len(along)], amounts[len(along) :], strict=True):
        begins[axis], ends[axis] = begin, end
    require_size(math.prod(map(sum, zip(x.shape, begins, ends, strict=True))))
    if mode == "constant":
        return pad(x, begins, ends, known_number(value, "value") or 0)
    require(mode in _PAD_MODES and min(amounts) >= 0, f"the mode {mode} with the pads {amounts}")
    for axis, amount in enumerate(zip(begins, ends, strict=True)):
        if any(amount):
            indices = np.pad(np.arange(x.shape[axis]), amount, mode)  # type: ignore[call-overload]
            x = x.index_select(axis, torch.from_numpy(indices))
    return x


def pad(x: Tensor, begins: list[int], ends: list[int], value: float = 0) -> Tensor:
    """Pads the last axes with a constant. A negative amount crops."""
    amounts = [amount for pair in zip(begins[::-1], ends[::-1], strict=True) for amount in pair]
    return functional.pad(x, amounts, value=value) if any(amounts) else x


@op("DepthToSpace")
def _depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "CRD":
        return functional.pixel_shuffle(x, blocksize)
    batch, _, height, width = x.shape
    blocks = x.reshape(batch, blocksize, blocksize, -1, height, width).permute(0, 3, 4, 1, 5, 2)
    return blocks.reshape(batch, -1, height * blocksize, width * blocksize)


@op("SpaceToDepth")
def _space_to_depth(x: Tensor, *, blocksize: int) -> Tensor:
    batch, channels, height, width = x.shape
    height, width = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, height, blocksize, width, blocksize)
    return blocks.permute(0, 3, 5, 1, 2, 4).reshape(batch, -1, height, width)


@op("Trilu")
def _trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return (torch.triu if upper else torch.tril)(x, known_number(k, "diagonal") or 0)
