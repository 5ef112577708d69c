"""Functions of one tensor, by their formulas. The compiler turns each into a table."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..tracing import rewrite
from .arithmetic import add, clamp, mul, where
from .casts import convert
from .shapes import reshape

rewrite("relu")(lambda x: clamp(x, 0))
rewrite("relu6")(lambda x: clamp(x, 0, 6))
rewrite("square")(lambda x: x**2)
rewrite("isnan")(lambda x: torch.zeros_like(x, dtype=torch.bool))  # No code stands for a NaN.


@rewrite("sign")
def _sign(x: Tensor) -> Tensor:
    if not x.dtype.is_signed:
        return convert(x != 0, x.dtype)
    return where(x > 0, 1, where(x < 0, -1, torch.zeros((), dtype=x.dtype)))


def _atan(x: Tensor) -> Tensor:
    """TOSA has none. After three halvings of the angle, five terms reach float32's precision."""
    for _ in range(3):
        x = x / (1 + (1 + x * x).sqrt())
    terms: list[Tensor] = [x ** (2 * n + 1) * (8 * (-1) ** n / (2 * n + 1)) for n in range(5)]
    return functools.reduce(torch.add, terms)


def _on_reals(formula: Callable[..., Tensor], x: Tensor, *args: float) -> Tensor:
    return formula(convert(x, torch.float32), *args)


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "hardsigmoid": lambda x: mul(clamp(add(x, 3.0), 0, 6), 1 / 6),
    "hardswish": lambda x: mul(mul(x, clamp(add(x, 3.0), 0, 6)), 1 / 6),
    "silu": lambda x: mul(x, x.sigmoid()),
    "leaky_relu": lambda x, slope: where(x > 0, x, mul(x, slope)),
    "sqrt": lambda x: x**0.5,
    "expm1": lambda x: x.exp() - 1,
    "exp2": lambda x: mul(x, math.log(2)).exp(),
    "log1p": lambda x: add(x, 1.0).log(),
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "erfc": lambda x: 1 - x.erf(),
    "tan": lambda x: x.sin() / x.cos(),
    "asin": lambda x: 2 * (x / (1 + (1 - x * x).sqrt())).atan(),
    "atan": _atan,
    "acos": lambda x: math.pi / 2 - x.asin(),
    "sinh": lambda x: (x.exp() - (-x).exp()) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "asinh": lambda x: x.sign() * (x.abs() + (x * x + 1).sqrt()).log(),
    "acosh": lambda x: (x + (x * x - 1).sqrt()).log(),
    "atanh": lambda x: ((1 + x) / (1 - x)).log() / 2,
}
for _name, _formula in _FORMULAS.items():
    rewrite(_name)(functools.partial(_on_reals, _formula))


@rewrite("gelu")
def _gelu(x: Tensor, approximate: str) -> Tensor:
    if approximate == "tanh":
        curve = mul(add(x, mul(x**3, 0.044715)), math.sqrt(2 / math.pi)).tanh()
    else:
        curve = mul(x, math.sqrt(0.5)).erf()
    return mul(mul(x, 0.5), add(curve, 1.0))


@rewrite("prelu")
def _prelu(x: Tensor, slopes: Tensor) -> Tensor:
    by_channel = [slopes.numel() if dim == 1 else 1 for dim in range(x.dim())]
    return _prelu_kernel(x, reshape(slopes, by_channel))


@rewrite("_prelu_kernel")
def _prelu_kernel(x: Tensor, slopes: Tensor) -> Tensor:
    """With a slope for each channel this is no table, and not every target can compare."""
    return add(clamp(x, 0), mul(clamp(x, None, 0), slopes))
