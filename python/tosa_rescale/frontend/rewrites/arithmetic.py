"""Elementwise arithmetic, comparisons and logic. Operands get one type and one rank here."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload

from ..tracing import Symbolic, emit, rewrite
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


def _numeric(op: OpOverload | str, *operands: Operand, rest: Sequence[Any] = ()) -> Tensor:
    dtype = common_type(*operands)
    wide = _computed_as(dtype)
    return convert(_broadcast(op, [_as_tensor(x, wide) for x in operands], wide, *rest), dtype)


def _compare(op: OpOverload, a: Operand, b: Operand) -> Tensor:
    wide = _computed_as(common_type(a, b))
    return _broadcast(op, [_as_tensor(a, wide), _as_tensor(b, wide)], torch.bool)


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
    _register(_overloads(_name), _compare, getattr(aten, _name).Tensor)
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


def _add_or_sub(op: OpOverload, sign: int, a: Any, b: Any) -> Tensor:
    if is_unbounded(a) and _is_known_integer(b):
        a = with_headroom(a, sign * b)
    elif is_unbounded(b) and _is_known_integer(a):
        b = with_headroom(b, a, sign)
    return _numeric(op, a, b, rest=[1])


@rewrite(*_overloads("add"))
def add(a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    return _add_or_sub(aten.add.Tensor, 1, a, b if alpha == 1 else b * alpha)


@rewrite(*_overloads("sub"))
def sub(a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    return _add_or_sub(aten.sub.Tensor, -1, a, b if alpha == 1 else b * alpha)


@rewrite(*_overloads("rsub"))
def _rsub(a: Operand, b: Operand, alpha: float) -> Tensor:
    return sub(b, a, alpha)


def _divmod_by_number(a: Operand, b: Operand) -> tuple[Tensor, Tensor] | None:
    if isinstance(a, Tensor) and not a.is_floating_point() and _is_known_integer(b):
        divisor = torch.as_tensor(b)
        if not divisor.dim() and divisor > 0:
            return floor_divmod(a, int(divisor))
    return None


@rewrite(*_overloads("div"), "div.Tensor_mode", "div.Scalar_mode")
def div(a: Operand, b: Operand, rounding: str | None = None) -> Tensor:
    if rounding is None:
        return mul(a, _as_tensor(b, torch.float32).reciprocal())
    if common_type(a, b).is_floating_point:
        return div(a, b).floor() if rounding == "floor" else div(a, b).trunc()
    if rounding == "floor" and (both := _divmod_by_number(a, b)):
        return both[0]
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
    operands = [convert(condition, torch.bool), _as_tensor(a, dtype), _as_tensor(b, dtype)]
    return _broadcast(aten.where.self, operands, dtype)


@rewrite(*_overloads("masked_fill"))
def _masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(mask, _as_tensor(value, x.dtype), x)


@rewrite("clamp", "clamp.Tensor", "hardtanh", "clamp_min", "clamp_min.Tensor")
def clamp(x: Tensor, low: Operand | None, high: Operand | None = None) -> Tensor:
    if x.is_floating_point() and not isinstance(low, Tensor) and not isinstance(high, Tensor):
        high = math.inf if high is None else float(high)
        low = -math.inf if low is None else min(float(low), high)
        return _broadcast(aten.clamp.default, [x], x.dtype, low, high)
    x = x if low is None else _numeric(aten.maximum.default, x, low)
    return x if high is None else _numeric(aten.minimum.default, x, high)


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
