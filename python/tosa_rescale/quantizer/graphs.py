"""Reading and editing FX graphs whose constants are buffers and whose regions are submodules."""

import re
from collections.abc import Iterator
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..frontend.sources import Source, source_of

COND = torch.ops.higher_order.cond
WHILE_LOOP = torch.ops.higher_order.while_loop


def owner_of(node: Node) -> GraphModule:
    return cast(GraphModule, node.graph.owning_module)


def attribute_of(node: Node) -> Any:
    path, _, name = str(node.target).rpartition(".")
    return getattr(owner_of(node).get_submodule(path), name)


def constant_of(argument: object) -> Tensor | None:
    if isinstance(argument, Node) and argument.op == "get_attr":
        value = attribute_of(argument)
        if isinstance(value, Tensor):
            return value.detach()
    return None


def scalar_of(argument: object) -> float | None:
    """The value of a Python number or of a constant with one element."""
    if isinstance(argument, int | float):
        return float(argument)
    constant = constant_of(argument)
    return float(constant) if constant is not None and constant.numel() == 1 else None


def add_constant(before: Node, value: Tensor, name: str) -> Node:
    module = owner_of(before)
    stem = name = re.sub(r"\W", "_", name, flags=re.ASCII)
    suffix = 0
    while hasattr(module, name):
        suffix += 1
        name = f"{stem}_{suffix}"
    module.register_buffer(name, value)
    with before.graph.inserting_before(before):
        node = before.graph.get_attr(name)
    node.meta["val"] = value
    return node


def add_call(before: Node, origin: Node, target: Any, *args: Any) -> Node:
    """Adds an op that takes its module path and source line from `origin`."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args)
    for key in ("val", "nn_module_stack", "stack_trace"):
        if key in origin.meta:
            node.meta[key] = origin.meta[key]
    return node


def argument_of(node: Node, index: int) -> Any:
    return node.args[index] if index < len(node.args) else None


def set_bias(layer: Node, bias: Tensor) -> None:
    constant = add_constant(layer, bias, f"{layer.name}_bias")
    layer.args = (*layer.args[:2], constant, *layer.args[3:])


def variable_inputs(node: Node) -> list[Node]:
    return [operand for operand in node.all_input_nodes if operand.op != "get_attr"]


def only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def is_float(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, Tensor) and value.is_floating_point()


def placeholders_of(module: GraphModule) -> list[Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def results_of(module: GraphModule) -> list[Any]:
    return list(torch.utils._pytree.tree_leaves(module.graph.output_node().args))


def regions_of(node: Node) -> list[GraphModule]:
    """A branch's true and false graphs, or a loop's condition and body."""
    if node.target not in (COND, WHILE_LOOP):
        return []
    regions = node.args[1:3] if node.target is COND else node.args[:2]
    return [attribute_of(cast(Node, region)) for region in regions]


def carried_values(node: Node) -> list[Any]:
    return list(argument_of(node, 2)) if node.target is WHILE_LOOP else []


def captured_values(node: Node) -> list[Any]:
    """The operands that regions only read. Their placeholders follow those of carried values."""
    return list(argument_of(node, 3))


def walk(module: GraphModule) -> Iterator[Node]:
    """Every node in order, those of a region right after the op that holds it."""
    for node in list(module.graph.nodes):
        yield node
        for region in regions_of(node):
            yield from walk(region)


def module_paths(node: Node) -> list[str]:
    """The modules that the node is in, and those whose work it has taken over."""
    stack = node.meta.get("nn_module_stack", {}).values()
    return [*(path for path, _ in stack), *node.meta.get("more_modules", [])]


def add_module_paths(node: Node, paths: list[str]) -> None:
    node.meta["more_modules"] = [*node.meta.get("more_modules", []), *paths]


def describe(node: Node) -> str:
    if node.op == "placeholder":
        return f"input '{node.name}'"
    source = source_of(node, Source(""))
    module = f" in module '{source.module}'" if source.module else ""
    line = f" ({source.file}:{source.line})" if source.file else ""
    return f"'{node.name}'{module}{line}"
