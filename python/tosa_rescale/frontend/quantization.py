"""The `quantized_decomposed` ops, which are all that is read of a quantizer's work."""

from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..pytorch.quantization import LIBRARY, Quantization
from .primitives import DEQUANTIZE, QUANTIZE, recorder
from .tracing import Symbolic, UnsupportedError, emit, rewrite, within

_STORAGE = (torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32)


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


def _read(x: Tensor, *parameters: Any) -> Quantization:
    if any(isinstance(parameter, Symbolic) for parameter in parameters):
        raise UnsupportedError("its parameters are computed at run time (dynamic quantization)")
    quantization = Quantization.from_parameters(x.dim(), *parameters)
    if (dtype := quantization.dtype) not in _STORAGE:
        raise UnsupportedError(f"codes of type {dtype} are not 8-, 16- or 32-bit integers")
    if fault := quantization.fault(1 if quantization.axis is None else x.shape[quantization.axis]):
        raise InputError.of(recorder().origin.diagnostic(fault, "invalid"))
    return quantization
