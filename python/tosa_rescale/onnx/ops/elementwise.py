"""Arithmetic, comparisons, activations and casts."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..tensors import cast, dtype_of, known_number, require, value_of
from ..tracing import Traced
from .spellings import activation_in_product
from .table import MICROSOFT, OPS, op

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **{
        name: getattr(torch, name.lower())
        for name in (
            *("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Reciprocal", "Sqrt", "Exp", "Log"),
            *("Erf", "Sigmoid", "Relu", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"),
            *("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"),
        )
    },
    "Not": torch.logical_not,
    "HardSwish": functional.hardswish,
    "Mish": functional.mish,
    "Softplus": functional.softplus,
    "Softsign": lambda x: x / (x.abs() + 1),
    "Identity": lambda x: x,
}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
_LOGIC = {"And": torch.logical_and, "Or": torch.logical_or, "Xor": torch.logical_xor}
_FOLDS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"Max": torch.maximum, "Min": torch.minimum}


def _as_number(x: Tensor, other: Tensor) -> Any:
    """One constant beside a traced tensor is a Python number, as in a model written in PyTorch."""
    is_lone = x.numel() == 1 and x.dim() <= other.dim() and x.dtype == other.dtype
    is_beside_traced = isinstance(other, Traced) and value_of(x) is not None
    return known_number(x, "operand") if is_lone and is_beside_traced else x


def _operands(a: Tensor, b: Tensor) -> tuple[Any, Any]:
    second = _as_number(b, a)
    return (_as_number(a, b), b) if second is b else (a, second)


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x)  # PyTorch's own functions have no signature to check a node by.


def _binary(function: Callable[[Any, Any], Any]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: function(*_operands(a, b))


def _fold(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: functools.reduce(function, inputs)


OPS.update({name: _unary(function) for name, function in _FUNCTIONS.items()})
OPS.update({name: _binary(function) for name, function in _OPERATORS.items()})
OPS.update({name: _fold(function) for name, function in (_LOGIC | _FOLDS).items()})
OPS["Sum"] = _fold(OPS["Add"])
OPS["Mean"] = lambda *inputs: OPS["Sum"](*inputs) / len(inputs)


@op("Mul")
def _mul(a: Tensor, b: Tensor) -> Tensor:
    left, right = _operands(a, b)
    activation = activation_in_product(left, right)
    result: Tensor = left * right if activation is None else activation
    return result


@op("Div")
def _div(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return operator.truediv(*_operands(a, b))  # type: ignore[no-any-return]
    return torch.div(a, _as_number(b, a), rounding_mode="trunc")


@op("Mod")
def _mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return (torch.fmod if fmod else torch.remainder)(a, _as_number(b, a))


@op("Pow")
def _pow(base: Tensor, exponent: Tensor) -> Tensor:
    if base.is_floating_point():
        exponent = cast(exponent, base.dtype)
    return cast(operator.pow(*_operands(base, exponent)), base.dtype)


@op("Where")
def _where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(condition, a, b)


@op("IsNaN")
def _is_nan(x: Tensor) -> Tensor:
    return torch.isnan(x)


@op("Clip")
def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    bounds = [bound for bound in (low, high) if bound is not None]
    if bounds and all(value_of(bound) is not None for bound in bounds):
        least, most = known_number(low, "min"), known_number(high, "max")
        if least == 0 and x.is_floating_point() and (most is None or most > 0):
            # ONNX has no other ReLU6, and the quantizer moves gains through a rectifier.
            return x.relu() if most is None else functional.hardtanh(x, least, most)
        return x.clamp(least, most)
    x = x if low is None else torch.maximum(x, low)
    return x if high is None else torch.minimum(x, high)


@op("HardSigmoid")
def _hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    if math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5:
        return functional.hardsigmoid(x)
    return (x * alpha + beta).clamp(0, 1)


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return functional.leaky_relu(x, alpha)


@op("PRelu")
def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    return torch.where(x > 0, x, x * _as_number(slope, x))


@op("ThresholdedRelu")
def _thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.threshold(x, alpha, 0.0)


@op("Elu")
def _elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.elu(x, alpha)


@op("Celu")
def _celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.celu(x, alpha)


@op("Selu")
def _selu(x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.0507010) -> Tensor:
    return functional.elu(x, alpha) * gamma


@op("Gelu", f"{MICROSOFT}Gelu")
def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return functional.gelu(x, approximate=approximate)


@op("Swish")
def _swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.silu(x) if alpha == 1 else x * torch.sigmoid(x * alpha)


@op("Shrink")
def _shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return cast(torch.where(x < -lambd, x + bias, torch.where(x > lambd, x - bias, 0.0)), x.dtype)


@op("Dropout")
def _dropout(x: Tensor, ratio: Any = None, training: Any = None, *, seed: int = 0) -> Tensor:
    require(not known_number(training, "training mode"), "it is in training mode")
    return x


# `saturate` and `round_mode` concern only the 8-bit floats, which are refused.
@op("Cast")
def _cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "") -> Tensor:
    return cast(x, dtype_of(to))


@op("CastLike")
def _cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "") -> Tensor:
    require("limits" not in vars(like), "a type of four bits")
    return cast(x, like.dtype)
