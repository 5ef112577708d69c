"""ONNX's tensors and types as PyTorch's."""

from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper
from torch import Tensor

from .tracing import Traced

MAX_ELEMENTS = 2**29  # Of a tensor: in float32, that is all that a flatbuffer can hold.
_FLOATS = ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16")
_INTEGERS = ("BOOL", "INT8", "UINT8", "INT16", "UINT16", "INT32", "INT64")
_DTYPES: dict[int, torch.dtype] = {
    **{getattr(TensorProto, name): torch.float32 for name in _FLOATS},
    **{getattr(TensorProto, name): getattr(torch, name.lower()) for name in _INTEGERS},
}
_NIBBLES = {TensorProto.INT4: (np.int8, -8, 7), TensorProto.UINT4: (np.uint8, 0, 15)}


class Unsupported(Exception):
    """A valid node cannot be translated. The text says why."""


def require(condition: object, cause: str) -> None:
    if not condition:
        raise Unsupported(cause)


def require_size(count: float) -> None:
    require(count <= MAX_ELEMENTS, f"over {MAX_ELEMENTS:,} elements in a tensor")


def dtype_of(onnx_type: int) -> torch.dtype:
    """Every float type is taken as float32."""
    if onnx_type not in _DTYPES:
        raise Unsupported(f"the type {TensorProto.DataType.Name(onnx_type).lower()}")
    return _DTYPES[onnx_type]


def from_numpy(array: Any) -> Tensor:
    """A tensor of four bits is held in eight, and remembers its range."""
    onnx_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    if onnx_type in _NIBBLES:
        storage, *limits = _NIBBLES[onnx_type]
        tensor = torch.from_numpy(np.array(array, storage))
        vars(tensor)["limits"] = tuple(limits)
        return tensor
    is_float = dtype_of(onnx_type).is_floating_point
    return torch.from_numpy(np.array(array, np.float32 if is_float else None))


def limits_of(tensor: Tensor) -> tuple[int, int]:
    storage = torch.iinfo(tensor.dtype)
    limits: tuple[int, int] = vars(tensor).get("limits", (storage.min, storage.max))
    return limits


def value_of(tensor: Tensor) -> Tensor | None:
    """None if it is known only at run time."""
    return tensor.value if isinstance(tensor, Traced) else tensor


def known(value: Any, what: str) -> Any:
    """An attribute or a constant input, as numbers. One that was left out is None."""
    if not isinstance(value, Tensor):
        return value
    constant = value_of(value)
    if constant is None:
        raise Unsupported(f"its {what} must be constant, but depends on the model's inputs")
    return constant.tolist()


def known_list(value: Any, what: str) -> list[Any]:
    numbers = known(value, what)
    return [] if numbers is None else np.ravel(numbers).tolist()


def known_number(value: Any, what: str) -> Any:
    return next(iter(known_list(value, what)), None)


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"the axis {axis} is outside the rank, {rank}")
    return axis % rank


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)
