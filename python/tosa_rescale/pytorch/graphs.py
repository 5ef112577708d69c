"""Reading FX graphs whose constants are attributes and whose regions are submodules."""

import operator
from collections.abc import Iterator
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

COND = torch.ops.higher_order.cond
WHILE_LOOP = torch.ops.higher_order.while_loop


def op_of(node: Node) -> Any:
    """The op that a node calls, whichever overload it is; None for inputs and constants."""
    if node.op != "call_function":
        return None
    return getattr(node.target, "overloadpacket", node.target)


def owner_of(node: Node) -> GraphModule:
    return cast(GraphModule, node.graph.owning_module)


def attribute_of(node: Node) -> Any:
    return operator.attrgetter(str(node.target))(owner_of(node))


def argument_of(node: Node, index: int) -> Any:
    return node.args[index] if index < len(node.args) else None


def is_float(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, Tensor) and value.is_floating_point()


def placeholders_of(module: GraphModule) -> list[Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def results_of(module: GraphModule) -> list[Any]:
    return list(pytree.tree_leaves(module.graph.output_node().args))


def regions_of(node: Node) -> list[GraphModule]:
    """A branch's true and false graphs, or a loop's condition and body."""
    if node.target not in (COND, WHILE_LOOP):
        return []
    regions = node.args[1:3] if node.target is COND else node.args[:2]
    return [attribute_of(cast(Node, region)) for region in regions]


def walk(module: GraphModule) -> Iterator[Node]:
    """Every node in order, those of a region right after the op that holds it."""
    for node in list(module.graph.nodes):
        yield node
        for region in regions_of(node):
            yield from walk(region)


def ancestors(nodes: list[Any]) -> set[Node]:
    """The nodes among `nodes`, and all that they are computed from."""
    found = {node for node in nodes if isinstance(node, Node)}
    pending = list(found)
    while pending:
        fresh = [node for node in pending.pop().all_input_nodes if node not in found]
        found.update(fresh)
        pending += fresh
    return found
