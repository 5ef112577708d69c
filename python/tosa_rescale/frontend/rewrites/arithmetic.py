"""Elementwise arithmetic, comparisons and logic. Operands get one type and one rank here."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload

from ..primitives import RECIPROCAL
from ..tracing import PLAIN_INTEGERS, Symbolic, UnsupportedError, emit, rewrite
from .casts import convert
from .integers import floor_divmod, is_unbounded, with_headroom
from .shapes import expand, unexpanded, with_rank

aten = torch.ops.aten
Operand = Tensor | float


def common_type(*operands: Operand) -> torch.dtype:
    if any(
        isinstance(x, float) or (isinstance(x, Tensor) and x.is_floating_point()) for x in operands
    ):
        return torch.float32
    examples = [
        torch.zeros([1] * x.dim(), dtype=x.dtype) if isinstance(x, Tensor) else x for x in operands
    ]
    return torch.result_type(examples[0], examples[-1])


def _as_tensor(x: Operand, dtype: torch.dtype) -> Tensor:
    return convert(x, dtype) if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype)


def _broadcast(
    op: OpOverload | str, tensors: Sequence[Tensor], dtype: torch.dtype, *rest: Any
) -> Tensor:
    full = np.broadcast_shapes(*(x.shape for x in tensors))
    operands = [with_rank(unexpanded(x), len(full)) for x in tensors]
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    result = emit(op, [*operands, *rest], shape, dtype)
    return result if shape == full else expand(result, full)


def _computed_as(dtype: torch.dtype) -> torch.dtype:
    """TOSA computes on int32 alone, which stands for int64 too."""
    return dtype if dtype in (torch.float32, torch.int64) else torch.int32


def _widened(x: Operand, dtype: torch.dtype) -> Tensor:
    """PyTorch first brings a number, or a tensor of rank 0, to the type of the other operand."""
    if dtype in (torch.uint8, torch.int8, torch.int16) and not torch.as_tensor(x).dim():
        x = convert(torch.as_tensor(x), dtype)
    return _as_tensor(x, _computed_as(dtype))


def _numeric(op: OpOverload | str, *operands: Operand, rest: Sequence[Any] = ()) -> Tensor:
    dtype = common_type(*operands)
    wide = _computed_as(dtype)
    return convert(_broadcast(op, [_widened(x, dtype) for x in operands], wide, *rest), dtype)


def compare(op: OpOverload, a: Operand, b: Operand) -> Tensor:
    dtype = common_type(a, b)
    return _broadcast(op, [_widened(a, dtype), _widened(b, dtype)], torch.bool)


def _logical(op: OpOverload, *operands: Operand) -> Tensor:
    return _broadcast(op, [_as_tensor(x, torch.bool) for x in operands], torch.bool)


def _bitwise(logical: OpOverload, bitwise: OpOverload, *operands: Operand) -> Tensor:
    if common_type(*operands) == torch.bool:
        return _logical(logical, *operands)
    return _numeric(bitwise, *operands)


def _real(op: OpOverload, x: Tensor) -> Tensor:
    return _broadcast(op, [convert(x, torch.float32)], torch.float32)


def _register(names: Sequence[str], function: Callable[..., Tensor], *ops: OpOverload) -> None:
    rewrite(*names)(functools.partial(function, *ops))


def _overloads(*names: str) -> list[str]:
    return [f"{name}.{operand}" for name in names for operand in ("Tensor", "Scalar")]


for _name in ("exp", "log", "rsqrt", "reciprocal", "sigmoid", "tanh", "erf", "sin", "cos"):
    _register([_name], _real, getattr(aten, _name).default)
for _name in ("abs", "neg", "maximum", "minimum"):
    _register([_name], _numeric, getattr(aten, _name).default)
for _name in ("eq", "ne", "gt", "ge", "lt", "le"):
    _register(_overloads(_name), compare, getattr(aten, _name).Tensor)
for _name in ("and", "or", "xor", "not"):
    _op = getattr(aten, f"logical_{_name}").default
    _packet = getattr(aten, f"bitwise_{_name}")
    _register([f"logical_{_name}"], _logical, _op)
    _names = [f"bitwise_{_name}", *_overloads(f"bitwise_{_name}", f"__{_name}__")]
    _register(_names, _bitwise, _op, _packet.default if _name == "not" else _packet.Tensor)


@rewrite(*_overloads("mul"))
def mul(a: Operand, b: Operand) -> Tensor:
    return _numeric(aten.mul.Tensor, a, b)


def _is_known_integer(x: Operand) -> bool:
    return not isinstance(x, Symbolic) and not torch.as_tensor(x).is_floating_point()


def _add_or_sub(op: OpOverload, sign: int, a: Any, b: Any, alpha: float) -> Tensor:
    if alpha != 1:
        dtype = common_type(a, b)
        b = _as_tensor(b, dtype) * _as_tensor(alpha, dtype)
    if is_unbounded(a) and _is_known_integer(b):
        a = with_headroom(a, sign * b)
    elif is_unbounded(b) and _is_known_integer(a):
        b = with_headroom(b, a, sign)
    return _numeric(op, a, b, rest=[1])


@rewrite(*_overloads("add"))
def add(a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    return _add_or_sub(aten.add.Tensor, 1, a, b, alpha)


@rewrite(*_overloads("sub"))
def sub(a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    return _add_or_sub(aten.sub.Tensor, -1, a, b, alpha)


@rewrite(*_overloads("rsub"))
def _rsub(a: Operand, b: Operand, alpha: float) -> Tensor:
    return sub(b, a, alpha)


def _divmod_by_number(a: Operand, b: Operand) -> tuple[Tensor, Tensor] | None:
    if isinstance(a, Tensor) and not a.is_floating_point() and _is_known_integer(b):
        dtype = common_type(a, b)
        divisor = _widened(b, dtype)
        if not divisor.dim() and divisor > 0:
            quotient, left = floor_divmod(convert(a, _computed_as(dtype)), int(divisor))
            return convert(quotient, dtype), convert(left, dtype)
    return None


def _reciprocal(divisor: Operand, rank: int) -> Tensor:
    """That of a constant is left to the compiler, in double precision, unless float32 holds it.

    With a rounded one, 25 / 25 is below 1, and its floor is 0.
    """
    divisor = _as_tensor(divisor, torch.float32)
    if isinstance(divisor, Symbolic):
        return divisor.reciprocal()
    folded = divisor.reciprocal()
    if not folded.isfinite().all() or torch.equal(folded.double(), divisor.double().reciprocal()):
        return folded
    compact = with_rank(unexpanded(divisor), max(rank, divisor.dim()))
    inverse = emit(RECIPROCAL, [compact], compact.shape, torch.float32)
    return expand(inverse, with_rank(divisor, compact.dim()).shape)


@rewrite(*_overloads("div"), "div.Tensor_mode", "div.Scalar_mode")
def div(a: Operand, b: Operand, rounding: str | None = None) -> Tensor:
    if rounding is None:
        return mul(a, _reciprocal(b, a.dim() if isinstance(a, Tensor) else 0))
    if common_type(a, b).is_floating_point:
        return div(a, b).floor() if rounding == "floor" else div(a, b).trunc()
    if rounding == "floor" and (both := _divmod_by_number(a, b)):
        return both[0]
    dtype = common_type(a, b)
    a, b = (convert(torch.as_tensor(x), dtype) for x in (a, b))
    quotient = _numeric("tosa.intdiv", a, b)
    if rounding == "trunc":
        return quotient
    left = sub(a, mul(quotient, b))
    return torch.where((left != 0) & ((left < 0) ^ (b < 0)), quotient - 1, quotient)


@rewrite("floor_divide", "floor_divide.Scalar")
def _floor_divide(a: Operand, b: Operand) -> Tensor:
    return div(a, b, "floor")


@rewrite(*_overloads("remainder"))
def _remainder(a: Operand, b: Operand) -> Tensor:
    both = _divmod_by_number(a, b)
    return both[1] if both else sub(a, mul(div(a, b, "floor"), b))


@rewrite(*_overloads("fmod"))
def _fmod(a: Operand, b: Operand) -> Tensor:
    return sub(a, mul(div(a, b, "trunc"), b))


@rewrite("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def _pow(base: Operand, exponent: Operand) -> Tensor:
    """TOSA's pow needs a positive base, so whole powers avoid it."""
    if isinstance(exponent, Tensor) and not isinstance(exponent, Symbolic) and not exponent.dim():
        exponent = exponent.item()
    if isinstance(base, Tensor) and not isinstance(exponent, Tensor):
        base = convert(base, common_type(base, exponent))
        if exponent == -0.5:
            return base.rsqrt()
        if exponent % 1 == 0:
            return _whole_power(base, int(exponent))
    if not common_type(base, exponent).is_floating_point:
        raise UnsupportedError(PLAIN_INTEGERS)
    operands = [_as_tensor(x, torch.float32) for x in (base, exponent)]
    return _broadcast(aten.pow.Tensor_Tensor, operands, torch.float32)


def _whole_power(base: Tensor, exponent: int) -> Tensor:
    if exponent < 0:
        return _whole_power(base, -exponent).reciprocal()
    if exponent < 2:
        return base if exponent else torch.ones_like(base)
    root = _whole_power(base, exponent // 2)
    return mul(mul(root, root), base) if exponent % 2 else mul(root, root)


@rewrite("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    dtype = common_type(a, b)
    if not isinstance(condition, Symbolic) and (condition.all() or not condition.any()):
        choices = [_as_tensor(x, dtype) for x in (a, b)]
        shape = np.broadcast_shapes(*(x.shape for x in (condition, *choices)))
        return expand(choices[not condition.any()], shape)
    operands = [convert(condition, torch.bool), _as_tensor(a, dtype), _as_tensor(b, dtype)]
    return _broadcast(aten.where.self, operands, dtype)


@rewrite(*_overloads("masked_fill"))
def _masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(mask, _as_tensor(value, x.dtype), x)


@rewrite("clamp", "clamp.Tensor", "clamp_min", "clamp_min.Tensor")
def clamp(x: Tensor, low: Operand | None, high: Operand | None = None) -> Tensor:
    if x.is_floating_point() and not isinstance(low, Tensor) and not isinstance(high, Tensor):
        high = math.inf if high is None else float(high)
        low = -math.inf if low is None else min(float(low), high)
        return _broadcast(aten.clamp.default, [x], x.dtype, low, high)
    x = x if low is None else _numeric(aten.maximum.default, x, low)
    return x if high is None else _numeric(aten.minimum.default, x, high)


@rewrite("hardtanh")
def _hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    return clamp(x, low, high) if x.is_floating_point() else clamp(x, int(low), int(high))


@rewrite("clamp_max", "clamp_max.Tensor")
def _clamp_max(x: Tensor, high: Operand) -> Tensor:
    return clamp(x, None, high)


def _rounding(name: str, function: Callable[[Tensor], Tensor]) -> None:
    rewrite(name)(lambda x: function(x) if x.is_floating_point() else x)


def _round_to_even(x: Tensor) -> Tensor:
    up = (x + 0.5).floor()
    return where(up - x == 0.5, (up * 0.5).floor() * 2.0, up)


_rounding("floor", functools.partial(_real, aten.floor.default))
_rounding("ceil", functools.partial(_real, aten.ceil.default))
_rounding("trunc", lambda x: where(x < 0, x.ceil(), x.floor()))
_rounding("round", _round_to_even)
