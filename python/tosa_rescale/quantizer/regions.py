"""Moves constants into and out of branches and loops.

torch.export hands a region its weights as operands. They are sunk, so that a region can be
treated like any other graph, and hoisted again at the end, since only that form can be saved.
"""

from torch.fx import GraphModule, Node

from ..pytorch.graphs import placeholders_of, regions_of
from .editing import (
    add_call,
    add_constant,
    add_module_paths,
    captured_values,
    constant_of,
    module_paths,
)
from .ops import aten


def sink_constants(node: Node) -> None:
    captured = captured_values(node)
    for region in regions_of(node):
        placeholders = placeholders_of(region)
        first_op = next(other for other in region.graph.nodes if other.op != "placeholder")
        for operand, placeholder in zip(reversed(captured), reversed(placeholders), strict=False):
            if (value := constant_of(operand)) is not None:
                placeholder.replace_all_uses_with(add_constant(first_op, value, operand.name))
                region.graph.erase_node(placeholder)
    node.update_arg(3, tuple(operand for operand in captured if constant_of(operand) is None))


def hoist_constants(module: GraphModule) -> None:
    for node in list(module.graph.nodes):
        for region in regions_of(node):
            hoist_constants(region)
            for inner in list(region.graph.nodes):
                if (value := constant_of(inner)) is not None:
                    operand = add_constant(node, value, inner.name)
                    node.update_arg(3, (*captured_values(node), operand))
                    for sibling in regions_of(node):
                        placeholder = _append_placeholder(sibling, operand.name)
                        placeholder.meta["val"] = value
                        if sibling is region:
                            inner.replace_all_uses_with(placeholder)
                            _copy_if_returned(placeholder)
                    region.graph.erase_node(inner)
    for node in module.graph.nodes:
        for region in regions_of(node):
            region.recompile()


def _append_placeholder(region: GraphModule, name: str) -> Node:
    first_op = next(node for node in region.graph.nodes if node.op != "placeholder")
    with region.graph.inserting_before(first_op):
        placeholder = region.graph.placeholder(name)
    placeholder.target = placeholder.name  # The name is unique; the parameter's must be too.
    return placeholder


def _copy_if_returned(placeholder: Node) -> None:
    output = placeholder.graph.output_node()
    if output in placeholder.users:
        copy = add_call(output, placeholder, aten.clone.default, placeholder)
        output.replace_input_with(placeholder, copy)


def name_modules_in_regions(module: GraphModule, owners: dict[Node, str] | None = None) -> None:
    """Export records no module in a region. Takes the holder's, and those that own the weights."""
    owners = dict(owners or {})
    for node in module.graph.nodes:
        if constant_of(node) is not None:
            owners[node] = str(node.target).rpartition(".")[0]
        for region in regions_of(node):
            pairs = zip(
                reversed(placeholders_of(region)), reversed(captured_values(node)), strict=False
            )
            inner_owners = {inner: owners[outer] for inner, outer in pairs if outer in owners}
            for inner in region.graph.nodes:
                used = [inner_owners[x] for x in inner.all_input_nodes if x in inner_owners]
                add_module_paths(inner, module_paths(node) + ([] if regions_of(inner) else used))
            name_modules_in_regions(region, inner_owners)
