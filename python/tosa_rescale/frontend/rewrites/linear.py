"""Matrix products."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..tracing import PLAIN_INTEGERS, UnsupportedError, emit, rewrite
from .arithmetic import add
from .shapes import expand, reshape, transpose

aten = torch.ops.aten


def _batched(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_floating_point():
        raise UnsupportedError(PLAIN_INTEGERS)
    return emit(aten.bmm.default, [a, b], [*a.shape[:2], b.shape[2]], a.dtype)


def _rows_times(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    product = _batched(reshape(x, [1, -1, x.shape[-1]]), reshape(matrix, [1, x.shape[-1], -1]))
    product = product if bias is None else add(product, bias)
    return reshape(product, [*x.shape[:-1], *matrix.shape[1:]])


@rewrite("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _rows_times(x, transpose(weight, 0, -1), bias)


@rewrite("matmul", "mm", "bmm", "mv", "dot")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.dim() <= 2:
        return _rows_times(a, b)
    if a.dim() == 1:
        return matmul(reshape(a, [1, -1]), b).squeeze(-2)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    stacks = [reshape(expand(x, [*batch, *x.shape[-2:]]), [-1, *x.shape[-2:]]) for x in (a, b)]
    return reshape(_batched(*stacks), [*batch, a.shape[-2], b.shape[-1]])


@rewrite("lstm.input")
def _lstm(*args: Any) -> Any:
    """PyTorch's decomposition unrolls the steps, unless it may call oneDNN's fused layer."""
    with torch.backends.mkldnn.flags(enabled=False):
        return aten.lstm.input.decompose(*args)
