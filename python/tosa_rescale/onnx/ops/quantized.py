"""Quantize and dequantize as PT2E's ops, and each quantized op as a float one between them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...pytorch.quantization import Quantization
from ..tensors import axis_in, dtype_of, known_list, limits_of, require, value_of
from ..tracing import Traced, current_region, example_of
from .elementwise import leaky_relu
from .layers import gemm, matmul
from .table import MICROSOFT, OPS, REFUSED, op
from .windows import average_pool, conv, global_average_pool

_CASTS = torch.ops.quantized_decomposed


def _quantization(x: Tensor, scale: Tensor, zero: Any, axis: int, codes: Tensor) -> Quantization:
    """`codes` is any tensor of the codes' type."""
    is_static = all(y is None or value_of(y) is not None for y in (scale, zero))
    require(is_static, REFUSED["DynamicQuantizeLinear"])
    require(not codes.is_floating_point(), "its codes are floats")
    scales = known_list(scale, "scale")
    require(scale.dim() <= 1 or len(scales) == 1, "it quantizes by blocks")
    zeros = known_list(zero, "zero point") or [0]
    along = None if len(scales) == 1 else axis_in(axis, x.dim())
    zeros = zeros * len(scales) if len(zeros) == 1 else zeros
    quantization = Quantization(codes.dtype, tuple(scales), tuple(zeros), along, *limits_of(codes))
    if fault := quantization.fault(1 if along is None else x.shape[along]):
        raise ValueError(fault)
    return quantization


def _record(kind: str, x: Tensor, quantization: Quantization, dtype: torch.dtype) -> Traced:
    name, parameters = f"{kind}_per_tensor", list[Any]()
    if quantization.axis is None:
        parameters += quantization.arguments
    else:
        name = f"{kind}_per_channel"
        parameters += [torch.tensor(quantization.scales), torch.tensor(quantization.zero_points)]
        parameters += [quantization.axis, quantization.min, quantization.max, quantization.dtype]
    cast = getattr(_CASTS, name).default
    result: Traced = current_region().record(cast, [x, *parameters], {}, example_of(x, dtype))
    return result


@op("QuantizeLinear", f"{MICROSOFT}QuantizeLinear")
def _quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    output_dtype: int = 0,
    saturate: int = 1,
    block_size: int = 0,
    precision: int = 0,
) -> Tensor:
    require(not block_size, "it quantizes by blocks")
    require(x.is_floating_point(), "it quantizes integers")
    if zero is None:
        zero = torch.zeros((), dtype=dtype_of(output_dtype) if output_dtype else torch.uint8)
    quantization = _quantization(x, scale, zero, axis, zero)
    if (weight := value_of(x)) is None:
        return _record("quantize", x, quantization, zero.dtype)
    step, zero_point = quantization.spread(x.dim())
    codes: Tensor = (weight / step).round().double() + zero_point
    return codes.clamp(quantization.min, quantization.max).to(zero.dtype)


@op("DequantizeLinear", f"{MICROSOFT}DequantizeLinear")
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    output_dtype: int = 0,
    block_size: int = 0,
) -> Tensor:
    require(not block_size, "it quantizes by blocks")
    quantization = _quantization(x, scale, zero, axis, x)
    result = _record("dequantize", x, quantization, torch.float32)
    if not isinstance(x, Traced):
        step, zero_point = quantization.spread(x.dim())
        result.value = (x.long() - zero_point).float() * step
    return result


def _bias(codes: Tensor | None, input_scale: Tensor, weight_scale: Tensor, gain: float = 1) -> Any:
    return None if codes is None else _dequantize(codes, input_scale * weight_scale * gain, axis=-1)


@op("QLinearConv")
def _qlinear_conv(*inputs: Any, **attributes: Any) -> Tensor:
    x, weight, result, bias = inputs[:3], inputs[3:6], inputs[6:8], (*inputs[8:], None)[0]
    operands = (_dequantize(*x), _dequantize(*weight, axis=0), _bias(bias, x[1], weight[1]))
    return _quantize(conv(*operands, **attributes), *result)


@op("QLinearMatMul")
def _qlinear_matmul(*inputs: Any) -> Tensor:
    product = matmul(_dequantize(*inputs[:3], axis=-2), _dequantize(*inputs[3:6], axis=-1))
    return _quantize(product, *inputs[6:], axis=-2)


@op(f"{MICROSOFT}QGemm")
def _qgemm(*inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Tensor:
    a, b, (bias, scale, zero) = inputs[:3], inputs[3:6], (*inputs[6:], None, None, None)[:3]
    operands = (_dequantize(*a), _dequantize(*b, axis=0 if transB else 1))
    product = gemm(
        *operands, _bias(bias, a[1], b[1], alpha), alpha=alpha, transA=transA, transB=transB
    )
    return product if scale is None else _quantize(product, scale, zero)


def _between_casts(function: Callable[..., Tensor], count: int) -> Callable[..., Tensor]:
    """ONNX Runtime's ops take each operand with its scale and zero point, then the result's."""

    def run(*inputs: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
        require(not channels_last, "it is channels-last")
        operands = [_dequantize(*inputs[3 * index : 3 * index + 3]) for index in range(count)]
        scale, zero = inputs[3 * count], (*inputs, None)[3 * count + 1]
        zero = torch.zeros((), dtype=inputs[0].dtype) if zero is None else zero
        return _quantize(function(*operands, **attributes), scale, zero)

    return run


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    """Before opset 13, a softmax covers all axes from `axis` on."""
    return x.softmax(axis) if opset >= 13 else x.flatten(axis).softmax(-1).reshape(x.shape)


for _name, _function, _count in (
    ("Add", torch.add, 2),
    ("Mul", torch.mul, 2),
    ("Sigmoid", torch.sigmoid, 1),
    ("LeakyRelu", leaky_relu, 1),
    ("Softmax", _softmax, 1),
    ("AveragePool", average_pool, 1),
    ("GlobalAveragePool", global_average_pool, 1),
):
    OPS[f"{MICROSOFT}QLinear{_name}"] = _between_casts(_function, _count)


@op(f"{MICROSOFT}QLinearConcat")
def _qlinear_concat(scale: Tensor, zero: Tensor, *inputs: Any, axis: int) -> Tensor:
    parts = [_dequantize(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return _quantize(torch.cat(parts, axis), scale, zero)
