"""Finds the in-place ops whose effect is more than their result, and traces them away.

Most only save memory (`relu_`, `out += skip`), and are read as their functional twins at no cost.
"""

import copy
import functools
import operator
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator, OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import ExportGraphSignature, InputKind, InputSpec
from torch.fx import GraphModule, Node

from .graphs import attribute_of, placeholders_of
from .loading import make_traceable


@functools.cache
def writes_in_place(op: OpOverload) -> bool:
    arguments = op._schema.arguments
    return bool(arguments and arguments[0].alias_info and arguments[0].alias_info.is_write)


def without_side_effects(program: ExportedProgram) -> ExportedProgram:
    """The program, or a functional copy if it updates a buffer or writes through a view."""
    modules = [m for m in program.graph_module.modules() if isinstance(m, GraphModule)]
    main, *regions = map(_writes_of, modules)
    stored = {spec.arg.name for spec in program.graph_signature.input_specs if spec.target}
    # A counter that only its own update reads, as a batch norm's, changes no result.
    updates_state = any(
        node.name in stored and not (len(node.users) == 1 and not next(iter(node.users)).users)
        for node in main.written
    )
    if not updates_state and not any(writes.is_read_again for writes in (main, *regions)):
        return program
    with warnings.catch_warnings(action="ignore"):
        return functionalize(program, {})


@torch.no_grad()
def functionalize(program: ExportedProgram, decompositions: Mapping[Any, Any]) -> ExportedProgram:
    """A copy with no in-place op, which returns the new value of each buffer that it updates."""
    traceable = _with_written_constants_as_buffers(make_traceable(program))
    functional: ExportedProgram = traceable.run_decompositions(dict(decompositions))
    functional.graph_module.meta["custom"] = program.graph_module.meta.get("custom", {})
    return functional


def _with_written_constants_as_buffers(program: ExportedProgram) -> ExportedProgram:
    """Export takes a tensor for a constant unless the model reaches it as a module's buffer.

    Hugging Face's static cache registers its tensors, but writes to them through the cache object.
    """
    signature, stored = program.graph_signature, {**program.state_dict, **program.constants}
    written = {node.name for node in _writes_of(program.graph_module).written}

    def memory_of(spec: InputSpec) -> object:
        value = stored.get(spec.target or "")
        return (
            (value.data_ptr(), value.shape, value.stride()) if isinstance(value, Tensor) else spec
        )

    buffers = [spec for spec in signature.input_specs if spec.kind == InputKind.BUFFER]
    specs, constants = [], dict(program.constants)
    for spec in signature.input_specs:
        if spec.kind == InputKind.CONSTANT_TENSOR and spec.arg.name in written:
            same = next((x for x in buffers if memory_of(x) == memory_of(spec)), None)
            if same:
                constants.pop(spec.target or "")
            persistent = bool(same and same.persistent)
            spec = InputSpec(InputKind.BUFFER, spec.arg, (same or spec).target, persistent)
        specs.append(spec)
    changed = copy.copy(program)
    changed._graph_signature = ExportGraphSignature(specs, signature.output_specs)
    changed._constants = constants
    return changed


class _Writes(NamedTuple):
    written: set[Node]  # The nodes whose memory an op writes to.
    is_read_again: bool  # Under another name than the op's result.


def _writes_of(module: GraphModule) -> _Writes:
    owners: dict[Node, Node] = {}  # A view, and the node whose memory it shares.
    written: set[Node] = set()
    is_read_again = False
    for node in module.graph.nodes:
        inputs, target = node.all_input_nodes, node.target
        if written and not is_read_again:
            is_read_again = any(owners.get(read, read) in written for read in inputs)
        if isinstance(target, HigherOrderOperator):
            operands = _written_operands(node)
            written.update(owners.get(operand, operand) for operand in operands)
            is_read_again |= bool(operands)
        elif inputs and target is operator.getitem:
            owners[node] = owners.get(inputs[0], node)
        elif inputs and isinstance(target, OpOverload):
            owner = owners.get(inputs[0], inputs[0])
            if target.is_view:
                owners[node] = owner
            elif writes_in_place(target):
                written.add(owner)
    return _Writes(written, is_read_again)


def _written_operands(block: Node) -> list[Node]:
    """A `no_grad` block takes its region, then the operands. No branch or loop may write to one."""
    for index, argument in enumerate(block.args):
        if isinstance(argument, Node) and isinstance(region := _region(argument), GraphModule):
            written = _writes_of(region).written
            pairs = zip(placeholders_of(region), block.args[index + 1 :], strict=False)
            return [outer for inner, outer in pairs if inner in written and isinstance(outer, Node)]
    return []


def _region(node: Node) -> object:
    return attribute_of(node) if node.op == "get_attr" else None
