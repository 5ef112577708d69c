"""Finds the in-place ops whose effect is more than their result.

Most only save memory (`relu_`, `out += skip`), and are read as their functional twins at no cost.
"""

import operator
import warnings

from torch._ops import HigherOrderOperator, OpOverload
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from ..pytorch.graphs import attribute_of, placeholders_of
from ..pytorch.loading import make_traceable
from .tracing import writes_in_place


def without_side_effects(program: ExportedProgram) -> ExportedProgram:
    """The program, or a functional copy if it updates a buffer or writes through a view."""
    signature = program.graph_signature
    state = {*signature.inputs_to_buffers, *signature.inputs_to_parameters}
    modules = [m for m in program.graph_module.modules() if isinstance(m, GraphModule)]
    if not any(_reads_overwritten(m, state if m is modules[0] else set()) for m in modules):
        return program
    with warnings.catch_warnings(action="ignore"):
        functional: ExportedProgram = make_traceable(program).run_decompositions({})
    functional.graph_module.meta["custom"] = program.graph_module.meta.get("custom", {})
    return functional


def _reads_overwritten(module: GraphModule, state: set[str], are_read: bool = False) -> bool:
    """In this run or, for one of the `state` placeholders, in the next."""
    owners: dict[Node, Node] = {}  # A view, and the node whose memory it shares.
    overwritten: set[Node] = set()
    found = False
    for node in module.graph.nodes:
        inputs = node.all_input_nodes
        if overwritten:
            found = found or any(owners.get(read, read) in overwritten for read in inputs)
        target = node.target
        if isinstance(target, HigherOrderOperator) and any(x.name in state for x in inputs):
            found = found or any(map(_writes_an_operand, inputs))
        if not inputs or not (isinstance(target, OpOverload) or target is operator.getitem):
            continue
        owner = owners.get(inputs[0], inputs[0])
        if not isinstance(target, OpOverload):
            owners[node] = owners.get(inputs[0], node)
        elif target.is_view:
            owners[node] = owner
        elif writes_in_place(target):
            is_read = are_read or bool(node.users) or len(owner.users) > 1 or owner is not inputs[0]
            found = found or (owner.name in state and is_read)
            overwritten.add(owner)
    return found


def _writes_an_operand(node: Node) -> bool:
    """Whether the node is a region that may, as a `no_grad` block that updates a buffer does."""
    region = attribute_of(node) if node.op == "get_attr" else None
    if not isinstance(region, GraphModule):
        return False
    operands = {operand.name for operand in placeholders_of(region)}
    return _reads_overwritten(region, operands, are_read=True)
