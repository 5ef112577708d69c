"""Gathers and scatters. An index may count from the end."""

import torch
from torch import Tensor
from torch.nn import functional

from ..tensors import axis_in, cast, known_number, require, require_size
from ..tracing import Traced
from .movement import reshape
from .table import op


def _from_start(indices: Tensor, size: int | Tensor) -> Tensor:
    indices = cast(indices, torch.int64)
    if not isinstance(indices, Traced) and ((indices < -size) | (indices >= size)).any():
        raise IndexError(f"an index is outside the size {size}")
    return torch.where(indices < 0, indices + size, indices)


@op("Gather")
def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_in(axis, x.dim())
    if isinstance(indices, Traced) and axis == 0 and x.dim() == 2 and x.is_floating_point():
        return functional.embedding(_from_start(indices, len(x)), x)
    indices = _from_start(indices, x.shape[axis])
    if not isinstance(indices, Traced) and not indices.dim():
        return x.select(axis, int(indices))
    shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
    return reshape(x.index_select(axis, reshape(indices, [indices.numel()])), shape)


@op("GatherElements")
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_start(indices, x.shape[axis]))


@op("GatherND")
def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    rank = indices.dim() - 1
    batches = [
        torch.arange(x.shape[axis]).reshape(-1, *[1] * (rank - axis - 1))
        for axis in range(batch_dims)
    ]
    return x[(*batches, *indices.unbind(-1))]


@op("ScatterND")
def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    require(reduction == "none", f"the reduction {reduction}")
    return x.index_put(tuple(indices.unbind(-1)), updates)


@op("OneHot")
def _one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    classes = int(known_number(depth, "depth"))
    require_size(classes * indices.numel())
    indices = cast(indices, torch.int64).unsqueeze(-1)
    is_hot = (indices == torch.arange(classes)) | (indices == torch.arange(-classes, 0))
    return torch.where(is_hot, values[1], values[0]).movedim(-1, axis)
