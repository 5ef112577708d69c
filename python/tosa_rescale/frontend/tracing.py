"""Symbolic tensors, and the choice of what an ATen op on them becomes.

A tensor that is known at compile time is an ordinary one. So a rewrite is plain PyTorch code, and
PyTorch's own decompositions serve for every op that has no rewrite.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from ..pytorch.decompositions import DECOMPOSITIONS
from ..pytorch.mutation import writes_in_place
from . import primitives
from .primitives import Type, recorder

_Rewrite = TypeVar("_Rewrite", bound=Callable[..., Any])
_REWRITES: dict[str, Callable[..., Any]] = {}
PLAIN_INTEGERS = "its operands are plain integers"
_INT32 = torch.iinfo(torch.int32)


class UnsupportedError(Exception):
    """The op being rewritten has no TOSA form. The text, if any, says why."""


class Symbolic(Tensor):
    """A tensor that only exists at run time. Every float type is taken as float32."""

    node: Node
    viewed: "Symbolic | None"

    def __new__(cls, node: Node, viewed: "Symbolic | None" = None) -> "Symbolic":
        shape, dtype = node.meta["type"]
        self = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype)
        self.node, self.viewed = node, viewed
        return self

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"Symbolic{self.node.meta['type']}"

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = apply(op, args, kwargs or {})
        if writes_in_place(op):
            return _overwrite(args[0], result)
        # A rewrite may return its operand, which a later write to the result must not reach.
        viewed = args[0] if op.is_view else None
        return tree_map_only(Symbolic, lambda tensor: Symbolic(tensor.node, viewed), result)


def _overwrite(target: Tensor, value: Tensor) -> Tensor:
    """Follows an in-place op inside a decomposition, which may not read its other views again."""
    if not isinstance(target, Symbolic):
        raise UnsupportedError
    target.node = node_of(value)
    viewed = target.viewed
    while viewed is not None:
        viewed.node = unsupported("it writes through a view", viewed.shape, viewed.dtype).node
        viewed = viewed.viewed
    return target


def type_of(shape: Sequence[int], dtype: torch.dtype) -> Type:
    return Type(tuple(shape), torch.float32 if dtype.is_floating_point else dtype)


def node_of(tensor: Tensor) -> Node:
    """The node that gives `tensor`; a constant gets a new one."""
    if isinstance(tensor, Symbolic):
        return tensor.node
    if not tensor.numel():
        return unsupported("TOSA has no empty tensors", tensor.shape, tensor.dtype).node
    if tensor.dtype == torch.int64 and not within(tensor, _INT32.min, _INT32.max):
        return unsupported("a constant does not fit int32", tensor.shape, tensor.dtype).node
    type = type_of(tensor.shape, tensor.dtype)
    return recorder().add("call_method", primitives.CONSTANT, (), type, tensor)


def within(constant: Tensor, low: int, high: int) -> bool:
    values = constant.numpy()
    return not values.size or (low <= int(values.min()) and int(values.max()) <= high)


def emit(
    op: OpOverload | str,
    args: Sequence[Any],
    shape: Sequence[int],
    dtype: torch.dtype,
    detail: Any = None,
) -> Symbolic:
    """Records a primitive."""
    kind = "call_method" if isinstance(op, str) else "call_function"
    operands = [node_of(arg) if isinstance(arg, Tensor) else arg for arg in args]
    return Symbolic(recorder().add(kind, op, operands, type_of(shape, dtype), detail))


def unsupported(cause: str, shape: Sequence[int], dtype: torch.dtype) -> Symbolic:
    return emit(primitives.UNSUPPORTED, (), shape, dtype, cause)


def rewrite(*names: str, library: str = "aten") -> Callable[[_Rewrite], _Rewrite]:
    """Registers a rewrite for some overloads.

    It gets all of the schema's arguments by position, and may return NotImplemented to leave a
    case to PyTorch's decomposition.
    """

    def register(function: _Rewrite) -> _Rewrite:
        _REWRITES.update({f"{library}::{name}": function for name in names})
        return function

    return register


def apply(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of `op`. It writes to no argument, even if `op` works in place."""
    functional = _functional(op)
    if functional is not op:
        result = apply(functional, args, kwargs)
        in_place = writes_in_place(op) and result.dtype != args[0].dtype
        return result.to(args[0].dtype) if in_place else result
    if _is_foldable(op) and not _any_symbolic(args) and not _any_symbolic(kwargs.values()):
        folded = op(*args, **kwargs)
        return folded.zero_() if "empty" in op._name else folded  # Or it would hold stale memory.
    result = NotImplemented
    if (function := _REWRITES.get(op._name)) is not None:
        rest = [kwargs.get(name, default) for name, default in _parameters(op)[len(args) :]]
        result = function(*args, *rest)
    for table in (DECOMPOSITIONS, decomposition_table):
        if result is NotImplemented and op in table:
            result = table[op](*args, **kwargs)
    if result is NotImplemented:
        result = op.decompose(*args, **kwargs)
    if result is NotImplemented:
        raise UnsupportedError
    return result


def _any_symbolic(values: Any) -> bool:
    return any(
        _any_symbolic(value) if isinstance(value, list | tuple) else isinstance(value, Symbolic)
        for value in values
    )


@functools.cache
def _parameters(op: OpOverload) -> list[tuple[str, Any]]:
    return [(argument.name, argument.default_value) for argument in op._schema.arguments]


@functools.cache
def _is_foldable(op: OpOverload) -> bool:
    """Quantize and dequantize stay, so that weights keep their integers."""
    return (
        op.namespace in ("aten", "prims")
        and not op._schema.is_mutable
        and torch.Tag.nondeterministic_seeded not in op.tags
        and op._schema.name != "aten::from_file"
    )


@functools.cache
def _functional(op: OpOverload) -> OpOverload:
    """Maps `add_` to `add` and `slice_copy` to `slice`: the overload with the same arguments."""
    name = op._schema.name.partition("::")[2]
    if torch.Tag.view_copy in op.tags:
        name = name.removesuffix("_copy")
    elif writes_in_place(op):
        name = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    else:
        return op

    def signature(overload: OpOverload) -> list[str]:
        return [str(argument.type) for argument in overload._schema.arguments]

    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return next((other for other in overloads if signature(other) == signature(op)), op)
