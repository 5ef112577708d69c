"""Reading FX graphs whose constants are attributes and whose regions are submodules."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

COND = torch.ops.higher_order.cond
WHILE_LOOP = torch.ops.higher_order.while_loop
# In the meta of a loaded placeholder, whose `val` has only the sizes that it was exported with.
DYNAMIC_SHAPE = "dynamic_shape"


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


def dynamic_shape_of(placeholder: Node) -> str | None:
    """The sizes of an input, as text, if any of them is symbolic."""
    example = placeholder.meta.get("val")
    sizes = list(example.shape) if isinstance(example, Tensor) else [example]
    if any(isinstance(size, torch.SymInt | torch.SymFloat) for size in sizes):
        return str(sizes)
    return placeholder.meta.get(DYNAMIC_SHAPE)


def placeholders_of(module: GraphModule) -> list[Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def results_of(module: GraphModule) -> list[Any]:
    return list(pytree.tree_leaves(module.graph.output_node().args))


def user_inputs(program: ExportedProgram) -> list[Node]:
    """The placeholders of the model's own arguments, flat, and not of its weights."""
    specs, nodes = program.graph_signature.input_specs, placeholders_of(program.graph_module)
    return [x for spec, x in zip(specs, nodes, strict=True) if spec.kind == InputKind.USER_INPUT]


def user_outputs(program: ExportedProgram) -> list[Any]:
    """The model's own results, flat, and not the new values of what it updates."""
    specs, nodes = program.graph_signature.output_specs, results_of(program.graph_module)
    return [x for spec, x in zip(specs, nodes, strict=True) if spec.kind == OutputKind.USER_OUTPUT]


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


def ancestors(
    nodes: list[Any], operands: Callable[[Node], list[Node]] = lambda x: x.all_input_nodes
) -> set[Node]:
    """The nodes among `nodes`, and all that they are computed from."""
    found = {node for node in nodes if isinstance(node, Node)}
    pending = list(found)
    while pending:
        fresh = [node for node in operands(pending.pop()) if node not in found]
        found.update(fresh)
        pending += fresh
    return found


def floats_behind(results: Sequence[Any]) -> list[Node]:
    """The float results. An integer one, such as an argmax, stands for the floats behind it."""
    found: dict[Node, None] = {}
    pending = [result for result in reversed(results) if isinstance(result, Node)]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += [] if is_float(node) else node.all_input_nodes
    return [node for node in found if is_float(node) and node.op != "get_attr"]
