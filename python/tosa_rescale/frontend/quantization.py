"""The `quantized_decomposed` ops, which are all that is read of a quantizer's work."""

import math
from typing import Any, NamedTuple

import torch
import torch.ao.quantization.fx._decomposed
from torch import Tensor

from ..errors import InputError
from .primitives import DEQUANTIZE, QUANTIZE, recorder
from .tracing import Symbolic, UnsupportedError, emit, rewrite, within

LIBRARY = "quantized_decomposed"
_STORAGE = (torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32)
_FLOAT32 = torch.finfo(torch.float32)


class Quantization(NamedTuple):
    """real = scale * (code - zero point), with one of each along `axis`, or in all."""

    dtype: torch.dtype
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None
    min: int
    max: int

    @classmethod
    def identity(cls, dtype: torch.dtype) -> "Quantization":
        """Takes each integer for itself."""
        storage = torch.iinfo(torch.int32 if dtype == torch.int64 else dtype)
        return cls(dtype, (1.0,), (0,), None, storage.min, storage.max)

    def over_all_codes(self) -> "Quantization":
        storage = Quantization.identity(self.dtype)
        return self._replace(min=storage.min, max=storage.max)


def quantize(real: Tensor, quantization: Quantization) -> Tensor:
    return emit(QUANTIZE, [real], real.shape, quantization.dtype, quantization)


def dequantize(codes: Tensor, quantization: Quantization) -> Tensor:
    """PyTorch's dequantize does not clamp, so its range is kept only where it is known to hold."""
    if not isinstance(codes, Symbolic):
        holds = within(codes, quantization.min, quantization.max)
    elif codes.node.target == QUANTIZE:
        made: Quantization = codes.node.meta["detail"]
        quantization, holds = quantization._replace(min=made.min, max=made.max), True
    else:
        holds = codes.node.op == "placeholder" and codes.node.meta["detail"] is not None
    known = quantization if holds else quantization.over_all_codes()
    return emit(DEQUANTIZE, [codes], codes.shape, torch.float32, known)


def _overloads(name: str) -> list[str]:
    return [name, f"{name}.tensor", f"{name}.tensor2"]


@rewrite(*_overloads("quantize_per_tensor"), library=LIBRARY)
def _quantize_per_tensor(x: Tensor, scale: Any, zero_point: Any, *codes: Any) -> Tensor:
    return _quantize_per_channel(x, scale, zero_point, None, *codes)


@rewrite(*_overloads("dequantize_per_tensor"), library=LIBRARY)
def _dequantize_per_tensor(x: Tensor, scale: Any, zero_point: Any, *codes: Any) -> Tensor:
    return _dequantize_per_channel(x, scale, zero_point, None, *codes)


@rewrite("quantize_per_channel", library=LIBRARY)
def _quantize_per_channel(x: Tensor, *parameters: Any) -> Tensor:
    return quantize(x, _read(x, *parameters))


@rewrite("dequantize_per_channel", library=LIBRARY)
def _dequantize_per_channel(x: Tensor, *parameters: Any) -> Tensor:
    scales, zero_points, axis, low, high = parameters[:5]
    return dequantize(x, _read(x, scales, zero_points, axis, low, high, x.dtype))


def _read(
    x: Tensor, scale: Any, zero_point: Any, axis: int | None, low: Any, high: Any, dtype: Any
) -> Quantization:
    if dtype not in _STORAGE:
        raise UnsupportedError(f"codes of type {dtype} are not 8-, 16- or 32-bit integers")
    scales = _numbers(scale)
    zero_points = (0,) * len(scales) if zero_point is None else _numbers(zero_point)
    (low,), (high,) = _numbers(low), _numbers(high)
    axis = None if axis is None else axis % x.dim()
    quantization = Quantization(dtype, scales, tuple(map(int, zero_points)), axis, low, high)
    if fault := _fault(quantization, 1 if axis is None else x.shape[axis]):
        raise InputError(recorder().source.error(fault))
    return quantization


def _numbers(parameter: Any) -> tuple[Any, ...]:
    if isinstance(parameter, Symbolic):
        raise UnsupportedError("its parameters are computed at run time (dynamic quantization)")
    return tuple(parameter.flatten().tolist()) if isinstance(parameter, Tensor) else (parameter,)


def _fault(quantization: Quantization, channels: int) -> str | None:
    _, scales, zero_points, _, low, high = quantization
    storage = torch.iinfo(quantization.dtype)
    codes = f"{storage.dtype}'s range {storage.min}..{storage.max}"
    if len(scales) != channels or len(zero_points) != channels:
        return f"{len(scales)} scales and {len(zero_points)} zero points for {channels} channels"
    if not storage.min <= low < high <= storage.max:
        return f"the range {low}..{high} is empty or leaves {codes}"
    smallest, largest = _FLOAT32.tiny * _FLOAT32.eps, _FLOAT32.max
    for scale in scales:
        if not smallest <= scale <= largest:
            usable = 0 < scale < math.inf
            return f"the scale {scale} is not {'a float32' if usable else 'positive and finite'}"
    for zero_point in (min(zero_points), max(zero_points)):
        if not storage.min <= zero_point <= storage.max:
            return f"the zero point {zero_point} is outside {codes}"
    return None
