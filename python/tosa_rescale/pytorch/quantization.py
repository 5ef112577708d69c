"""The record of a quantization, and PT2E's ops that hold one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.ao.quantization.fx._decomposed  # Defines the ops.
from torch import Tensor
from torch.fx import Node

LIBRARY = "quantized_decomposed"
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
    def per_tensor(
        cls,
        scale: float,
        zero_point: int,
        dtype: torch.dtype,
        min: int | None = None,
        max: int | None = None,
    ) -> "Quantization":
        """Over all of the type's codes, unless told otherwise. int64 is held in int32."""
        storage = torch.iinfo(torch.int32 if dtype == torch.int64 else dtype)
        low, high = storage.min if min is None else min, storage.max if max is None else max
        return cls(dtype, (scale,), (zero_point,), None, low, high)

    @classmethod
    def identity(cls, dtype: torch.dtype) -> "Quantization":
        """Takes each integer for itself."""
        return cls.per_tensor(1.0, 0, dtype)

    @classmethod
    def of_call(cls, node: Node, args: Sequence[Any]) -> "Quantization":
        """Of a quantize or dequantize node, from the values of its arguments."""
        tensor, scale, zero_point, *rest = args
        axis = rest.pop(0) if "per_channel" in str(node.target) else None
        return cls.from_parameters(tensor.dim(), scale, zero_point, axis, *rest[:3])

    @classmethod
    def from_parameters(
        cls, rank: int, scale: Any, zero_point: Any, axis: int | None, *codes: Any
    ) -> "Quantization":
        """From the per-channel ops' arguments, each a number or a tensor."""
        low, high, dtype = codes
        scales = _numbers(scale)
        zeros = (0,) * len(scales) if zero_point is None else tuple(map(int, _numbers(zero_point)))
        return cls(dtype, scales, zeros, None if axis is None else axis % rank, int(low), int(high))

    @property
    def scale(self) -> float:
        [scale] = self.scales
        return scale

    @property
    def zero_point(self) -> int:
        [zero_point] = self.zero_points
        return zero_point

    @property
    def arguments(self) -> tuple[float, int, int, int, torch.dtype]:
        """What follows the tensor in a call of the per-tensor ops."""
        return self.scale, self.zero_point, self.min, self.max, self.dtype

    def over_all_codes(self) -> "Quantization":
        storage = Quantization.identity(self.dtype)
        return self._replace(min=storage.min, max=storage.max)

    def spread(self, rank: int) -> tuple[Any, Any]:
        """The scale and the zero point, such that they broadcast against a tensor of that rank."""
        if self.axis is None:
            return self.scale, self.zero_point
        shape = [-1] + [1] * (rank - self.axis - 1)
        return torch.tensor(self.scales).view(shape), torch.tensor(self.zero_points).view(shape)

    def round(self, value: Tensor) -> Tensor:
        """Quantizes and dequantizes."""
        scale, zero_point = self.spread(value.dim())
        steps: Tensor = (value * (1 / scale)).round_()
        return steps.clamp_(self.min - zero_point, self.max - zero_point).mul_(scale)

    def fault(self, channels: int) -> str | None:
        """Why no tensor with so many channels along the axis can have this quantization."""
        _, scales, zero_points, _, low, high = self
        storage = torch.iinfo(self.dtype)
        codes = f"{storage.dtype}'s range {storage.min}..{storage.max}"
        if len(scales) != channels or len(zero_points) != channels:
            counts = f"{len(scales)} scales and {len(zero_points)} zero points"
            return f"{counts} for {channels} channels"
        if not storage.min <= low < high <= storage.max:
            return f"the range {low}..{high} is empty or leaves {codes}"
        for scale in scales:
            if not _FLOAT32.tiny * _FLOAT32.eps <= scale <= _FLOAT32.max:
                wanted = "a float32" if 0 < scale < math.inf else "positive and finite"
                return f"the scale {scale} is not {wanted}"
        for zero_point in (min(zero_points), max(zero_points)):
            if not storage.min <= zero_point <= storage.max:
                return f"the zero point {zero_point} is outside {codes}"
        return None


def is_cast(node: Node) -> bool:
    """Whether the node is any of the library's ops, supported or not."""
    return getattr(node.target, "namespace", None) == LIBRARY


def is_quantize(node: Node) -> bool:
    return _name_in_library(node).startswith("quantize_per_")


def is_dequantize(node: Node) -> bool:
    return _name_in_library(node).startswith("dequantize_per_")


def _name_in_library(node: Node) -> str:
    return getattr(node.target, "__name__", "") if is_cast(node) else ""


def _numbers(parameter: Any) -> tuple[Any, ...]:
    return tuple(parameter.flatten().tolist()) if isinstance(parameter, Tensor) else (parameter,)
