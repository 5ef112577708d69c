"""Turns whatever the user iterates over into checked inputs of one shape."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from ..errors import InputError
from .graphs import placeholders_of

FlatInputs = list[Any]


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def read_calls(calibration: Iterable[Any]) -> list[Call]:
    if not isinstance(calibration, Iterable) or isinstance(calibration, str | bytes | Mapping):
        kind = type(calibration).__name__
        raise InputError(f"calibration must be an iterable of tensors or input tuples, not {kind}")
    calls = []
    for sample in calibration:
        if isinstance(sample, Mapping):
            call = Call((), dict(sample))
        else:
            call = Call(tuple(sample) if isinstance(sample, tuple | list) else (sample,), {})
        calls.append(pytree.tree_map_only((Tensor, np.ndarray), _own_copy, call))
    if not calls:
        raise InputError("calibration is empty: give at least one typical input")
    return calls


def _own_copy(array: Any) -> Tensor:
    """Copies, since a generator may yield the same buffer each time."""
    try:
        tensor = array.detach() if isinstance(array, Tensor) else torch.tensor(array.copy())
    except TypeError:
        raise InputError(f"calibration holds an array of {array.dtype}, not of numbers") from None
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)


def fit_to_program(
    calls: list[Call], program: ExportedProgram, module: GraphModule
) -> list[FlatInputs]:
    """Flattens each call to the program's inputs, and re-batches it to their shapes."""
    inputs = placeholders_of(module)
    return [
        batch
        for index, call in enumerate(calls)
        for batch in _fit(flatten(call, program), inputs, f"calibration sample {index}")
    ]


def flatten(call: Call, program: ExportedProgram) -> FlatInputs:
    """Keyword arguments go in the program's order, whatever theirs is."""
    order = {
        name: index
        for index, name in enumerate(program.module_call_graph[0].signature.forward_arg_names or [])
    }
    unknown = [name for name in call.kwargs if name not in order]
    if unknown:
        raise InputError(f"calibration names the input {unknown[0]!r}, which the model lacks")
    return list(
        pytree.tree_leaves(
            (call.args, [call.kwargs[k] for k in sorted(call.kwargs, key=order.__getitem__)])
        )
    )


def _fit(values: FlatInputs, inputs: list[Node], where: str) -> Iterator[FlatInputs]:
    if len(values) != len(inputs):
        raise InputError(f"{where} has {len(values)} inputs, but the model takes {len(inputs)}")
    resized: dict[int, tuple[int, int]] = {}
    for position, node in enumerate(inputs):
        expected = node.meta.get("val")
        if isinstance(expected, Tensor):
            value = values[position] = _check(values[position], expected, f"{where}, '{node.name}'")
            if value.shape != expected.shape:
                resized[position] = (len(value), len(expected))
    if not resized:
        yield values
        return
    batched = [value for value in values if isinstance(value, Tensor) and value.dim()]
    if len(resized) < len(batched) or len(set(resized.values())) > 1:
        sizes = [len(value) for value in batched]
        raise InputError(f"{where} has inputs whose first axes, {sizes}, do not make batches")
    [(given, batch)] = set(resized.values())
    for start in range(0, given, batch):
        rows = torch.arange(start, start + batch) % given  # A short batch repeats its rows.
        yield [value[rows] if index in resized else value for index, value in enumerate(values)]


def _check(value: object, expected: Tensor, where: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise InputError(f"{where}: expected a tensor, not {type(value).__name__}")
    if value.dim() != expected.dim() or value.shape[1:] != expected.shape[1:] or not value.numel():
        raise InputError(
            f"{where}: the shape is {tuple(value.shape)}, but the model takes"
            f" {tuple(expected.shape)}"
        )
    if value.is_floating_point() != expected.is_floating_point():
        raise InputError(
            f"{where}: the type is {value.dtype}, but the model takes {expected.dtype}"
        )
    # Minus infinity may be an attention mask, which only the graph can tell.
    if (value.isnan() | value.isposinf()).any():
        raise InputError(f"{where}: it holds NaN or infinity")
    return value.to(expected.dtype)
