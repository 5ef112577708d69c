"""Reductions along axes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..tensors import axis_in, cast, known_list, known_number, require
from .movement import pad, slice_along
from .table import OPS, op

_Reduction = Callable[[Tensor, list[int], bool], Tensor]


def _product(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, keep)
    return x


# Each is a function of the elements, their reduction, and a function of the result.
_REDUCTIONS: dict[str, tuple[Any, _Reduction, Any]] = {
    "ReduceSum": (None, torch.sum, None),
    "ReduceMean": (None, lambda x, *along: cast(x, torch.float32).mean(*along), None),
    "ReduceMax": (None, torch.amax, None),
    "ReduceMin": (None, torch.amin, None),
    "ReduceProd": (None, _product, None),
    "ReduceL1": (torch.abs, torch.sum, None),
    "ReduceL2": (torch.square, torch.sum, torch.sqrt),
    "ReduceSumSquare": (torch.square, torch.sum, None),
    "ReduceLogSum": (None, torch.sum, torch.log),
    "ReduceLogSumExp": (None, torch.logsumexp, None),
}


def _reducer(before: Any, reduce: _Reduction, after: Any) -> Callable[..., Tensor]:
    def run(
        x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        require(x.numel(), "its input is empty")
        along = [axis_in(axis, x.dim()) for axis in known_list(axes, "axes")]
        if not along and not noop_with_empty_axes:
            along = list(range(x.dim()))
        result = before(x) if before else x
        result = reduce(result, along, bool(keepdims)) if along else result
        return cast(after(result) if after else result, x.dtype)

    return run


def _finder(find: Callable[[Tensor, int, bool], Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return run


OPS.update({name: _reducer(*steps) for name, steps in _REDUCTIONS.items()})
OPS.update({"ArgMax": _finder(torch.argmax), "ArgMin": _finder(torch.argmin)})


@op("CumSum")
def _cumsum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = axis_in(known_number(axis, "axis"), x.dim())
    terms = x.flip(along) if reverse else x
    if exclusive:
        later = [0] * (x.dim() - along - 1)
        terms = slice_along(pad(terms, [1, *later], [0, *later]), along, range(x.shape[along]))
    sums = cast(terms.cumsum(along), x.dtype)
    return sums.flip(along) if reverse else sums
