"""Integer arithmetic in forms that the overflow checker can prove for every input.

An int64 input arrives as int32 and may hold any value, so even `1 - mask` could overflow. These
forms are exact whenever the result fits int32.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..primitives import CONSTANT
from ..tracing import Symbolic, emit
from .shapes import with_rank

_INT32 = torch.iinfo(torch.int32)
_HALF_BITS = 16
_HALF = 1 << _HALF_BITS
_MAX_DISTANCE = 32  # How many ops back to look for an input.


def is_unbounded(x: object) -> bool:
    """Whether `x` is an int64 input of the program, or made from one by integer ops."""
    if not isinstance(x, Symbolic):
        return False
    node = x.node
    for _ in range(_MAX_DISTANCE):
        type = node.meta["type"]
        if type is None or type.dtype != torch.int64:
            break
        if node.op == "placeholder":
            return node.meta["detail"] is not None
        node = next((n for n in node.all_input_nodes if n.target != CONSTANT), node)
    return False


def with_headroom(x: Tensor, offset: Tensor | float, sign: int = 1) -> Tensor:
    """Clamps `x` just enough for `sign * x + offset` to fit int32."""
    low, high = (limit - torch.as_tensor(offset).long() for limit in (_INT32.min, _INT32.max))
    low, high = (low, high) if sign > 0 else (-high, -low)
    x = x.maximum(low.clamp_min(_INT32.min)) if low.max() > _INT32.min else x
    return x.minimum(high.clamp_max(_INT32.max)) if high.min() < _INT32.max else x


def floor_divmod(x: Tensor, divisor: int) -> tuple[Tensor, Tensor]:
    """Python's `divmod` by a positive number. For a negative x, `~x` is `-x - 1`."""
    magnitude = torch.maximum(x, ~x).clamp_min(0)
    quotient = magnitude.div(divisor, rounding_mode="trunc")
    left = (magnitude - quotient * divisor).clamp(0, divisor - 1)
    return torch.where(x < 0, ~quotient, quotient), torch.where(x < 0, divisor - 1 - left, left)


def sum_by_halves(x: Tensor, total: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies `total` to the high and the low 16 bits apart, and joins the two sums."""
    low = total(x & (_HALF - 1))
    high = total(_high_half(x)) + _high_half(low)
    halves = [high.clamp(-_HALF // 2, _HALF // 2 - 1) * _HALF, low & (_HALF - 1)]
    return emit("tosa.add", halves, low.shape, low.dtype)


def _high_half(x: Tensor) -> Tensor:
    operands = [x, with_rank(torch.tensor(_HALF_BITS), x.dim())]
    return emit("tosa.arithmetic_right_shift", operands, x.shape, x.dtype, {"round": "false"})
