"""Changes of element type."""

from typing import Any

import torch
from torch import Tensor

from ...pytorch.quantization import Quantization
from ..quantization import dequantize, quantize
from ..tracing import Symbolic, UnsupportedError, emit, rewrite
from .shapes import expand, unexpanded


@rewrite("to.dtype", "_to_copy", "to.dtype_layout")
@rewrite("convert_element_type", library="prims")
@rewrite("_to_dim_order_copy", library="dim_order_ops")  # Arm's quantizer casts indices with it.
def convert(x: Tensor, dtype: torch.dtype | None, *_: Any) -> Tensor:
    if dtype is None or dtype == x.dtype:
        return x
    if not isinstance(x, Symbolic):
        return x.to(dtype)
    if dtype.is_complex:
        raise UnsupportedError("TOSA has no complex numbers")
    if (compact := unexpanded(x)) is not x:
        return expand(convert(compact, dtype), x.shape)
    if dtype == torch.bool:
        return x != 0
    if x.is_floating_point():
        return x if dtype.is_floating_point else quantize(x.trunc(), Quantization.identity(dtype))
    if not dtype.is_floating_point:
        return _convert_integer(x, dtype)
    if x.dtype == torch.bool:
        return torch.where(x, 1.0, 0.0)
    return dequantize(x, Quantization.identity(x.dtype))


def _convert_integer(x: Tensor, dtype: torch.dtype) -> Tensor:
    cast = emit("tosa.cast", [x], x.shape, dtype)
    if x.dtype in (torch.uint8, torch.uint16) and dtype.itemsize > x.dtype.itemsize:
        return cast & torch.iinfo(x.dtype).max  # TOSA's cast extends the sign.
    return cast


@rewrite("to.device")
def _to_device(x: Tensor, _device: Any, dtype: torch.dtype, *_: Any) -> Tensor:
    return convert(x, dtype)


@rewrite("type_as", "to.other")
def _type_as(x: Tensor, other: Tensor, *_: Any) -> Tensor:
    return convert(x, other.dtype)


@rewrite("copy", "fill.Tensor", "fill.Scalar")
def _copy(destination: Tensor, source: Any, *_: Any) -> Tensor:
    return expand(convert(torch.as_tensor(source), destination.dtype), destination.shape)


@rewrite("scalar_tensor")
def _scalar_tensor(number: Tensor, dtype: torch.dtype | None, *_: Any) -> Tensor:
    return convert(number, dtype or torch.float32)
