"""MLIR's types, attributes and locations for the primitive graph, each built once."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node
from torch_mlir import ir
from torch_mlir.dialects import quant
from torch_mlir.extras.fx_importer import ContextCache

from ..pytorch.origins import Origin
from ..pytorch.quantization import Quantization
from .primitives import Type

# TOSA has no unsigned, 64-bit or double tensors. Unsigned values keep their bits.
_STORED_AS = {torch.uint8: torch.int8, torch.uint16: torch.int16, torch.int64: torch.int32}
# Larger constants are referenced as resources, not copied into the context.
_MAX_INLINE_ELEMENTS = 1024


def _stored(dtype: torch.dtype) -> torch.dtype:
    return _STORED_AS.get(dtype, dtype)


class MlirTypes(ContextCache):  # type: ignore[misc]
    """Takes the place of the importer's cache, which parses each node's type and stack trace."""

    def __init__(self, context: ir.Context) -> None:
        super().__init__(context)
        self._torch_types: dict[Type, ir.Type] = {}
        self._tensor_types: dict[tuple[Type, Quantization | None], ir.Type] = {}
        self._locations: dict[Origin, ir.Location] = {}
        self._resources: dict[tuple[Any, ...], ir.Attribute] = {}

    def node_val_to_type(self, node: Node, *, mutable: bool = False) -> ir.Type:
        type = node.meta["type"]
        if type not in self._torch_types:
            self._torch_types[type] = self.get_vtensor_type(type.shape, _stored(type.dtype))
        return self._torch_types[type]

    def get_node_location(self, node: Node) -> ir.Location:
        origin = node.meta["origin"]
        if origin not in self._locations:
            line = ir.Location.file(origin.file, origin.line, 0) if origin.file else None
            self._locations[origin] = ir.Location.name(origin.name, line)
        return self._locations[origin]

    def tensor(self, type: Type, quantization: Quantization | None = None) -> ir.Type:
        key = (type, quantization)
        if (made := self._tensor_types.get(key)) is None:
            element = _quantized(quantization) if quantization else _element(type.dtype)
            made = self._tensor_types[key] = ir.RankedTensorType.get(type.shape, element)
        return made

    def elements(self, constant: Tensor, type: Type) -> ir.Attribute:
        tensor_type = self.tensor(type)
        if not any(constant.stride()):  # A splat.
            constant = constant.as_strided([1], [1])
        if constant.numel() <= _MAX_INLINE_ELEMENTS or type.dtype == torch.bool:
            values = _array(constant, type)
            if values.size == 1:
                scalar = ir.FloatAttr if constant.is_floating_point() else ir.IntegerAttr
                value = scalar.get(tensor_type.element_type, values.item())
                return ir.DenseElementsAttr.get_splat(tensor_type, value)
            return ir.DenseElementsAttr.get(values, shape=type.shape)
        key = (constant.data_ptr(), constant.stride(), constant.dtype, type)
        if key not in self._resources:
            self._resources[key] = ir.DenseResourceElementsAttr.get_from_buffer(
                _array(constant, type), f"constant{len(self._resources)}", tensor_type
            )
        return self._resources[key]


def _array(constant: Tensor, type: Type) -> np.ndarray[Any, Any]:
    return np.ascontiguousarray(constant.to(_stored(type.dtype)).numpy())


def _element(dtype: torch.dtype) -> ir.Type:
    if dtype.is_floating_point:
        return ir.F32Type.get()
    return ir.IntegerType.get_signless(1 if dtype == torch.bool else 8 * _stored(dtype).itemsize)


def _quantized(quantization: Quantization) -> ir.Type:
    dtype, scales, zero_points, axis, low, high = quantization
    flags = quant.QuantizedType.FLAG_SIGNED if dtype.is_signed else 0
    head = (flags, _element(dtype), ir.F32Type.get())
    if axis is None:
        return quant.UniformQuantizedType.get(*head, scales[0], zero_points[0], low, high)
    return quant.UniformQuantizedPerAxisType.get(*head, scales, zero_points, axis, low, high)
