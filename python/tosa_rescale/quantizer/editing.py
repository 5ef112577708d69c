"""Editing FX graphs whose constants are buffers and whose regions are submodules."""

import re
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node, map_arg

from ..pytorch.graphs import WHILE_LOOP, argument_of, attribute_of, owner_of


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


def by_channel(operand: object, shape: torch.Size, axis: int) -> Tensor | None:
    """The operand as a vector, if it is constant and varies only along `axis`, from the end."""
    value = torch.tensor(operand) if isinstance(operand, int | float) else constant_of(operand)
    if value is None or value.dim() > len(shape):
        return None
    along_channels = value.shape[axis] if value.dim() >= -axis else 1
    if value.numel() != along_channels or along_channels not in (1, shape[axis]):
        return None
    return value.float().flatten().expand(shape[axis])


def shape_of(node: Node) -> torch.Size:
    return torch.Size(node.meta["val"].shape)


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


def add_call(before: Node, origin: Node, target: Any, *args: Any, name: str | None = None) -> Node:
    """Adds an op that takes its module path, source line and type from `origin`."""
    with before.graph.inserting_before(before):
        node = before.graph.create_node("call_function", target, args, name=name)
    for key in ("val", "nn_module_stack", "stack_trace"):
        if key in origin.meta:
            node.meta[key] = origin.meta[key]
    return node


def add_step(before: Node, target: Any, *args: Any) -> Node:
    """Adds an op that does a part of the work of `before`, and works out its type."""
    node = add_call(before, before, target, *args)
    node.meta["val"] = target(*map_arg(args, lambda x: example(shape_of(x), x.meta["val"].dtype)))
    return node


def example(shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Tensor:
    """What `meta["val"]` holds: a type, with no values."""
    return torch.empty(shape, dtype=dtype, device="meta")


def rewrite(node: Node, target: Any, *args: Any) -> None:
    """Computes the node's value in another way. It keeps its name and its origin."""
    node.target, node.args, node.kwargs = target, args, {}


def replace(node: Node, replacement: Node) -> None:
    node.replace_all_uses_with(replacement)
    node.graph.erase_node(node)


def set_operand(layer: Node, index: int, value: Tensor) -> None:
    """Gives the layer new weights or, at index 2, a new bias."""
    name = f"{layer.name}_{'bias' if index == 2 else 'weight'}"
    replace(argument_of(layer, index), add_constant(layer, value, name))


def copy_of(module: GraphModule, copies: dict[Node, Node]) -> GraphModule:
    """A copy that shares only the constants' memory. `copies` receives each node's copy."""
    graph, attributes = Graph(), {}
    for node in module.graph.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        if node.op == "get_attr":
            value = attribute_of(node)
            copies[node].target = node.name
            is_region = isinstance(value, GraphModule)
            attributes[node.name] = copy_of(value, copies) if is_region else value.detach()
    return GraphModule(attributes, graph)


def grouped(name: str, index: int) -> str:
    """The name of the op that does the named one's work for one group of channels."""
    return f"{name}_group{index}"


def ungrouped(name: str) -> str:
    return re.sub(r"_group\d+(_gain)?$", "", name)


def variable_inputs(node: Node) -> list[Node]:
    return [operand for operand in node.all_input_nodes if operand.op != "get_attr"]


def only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def carried_values(node: Node) -> list[Any]:
    return list(argument_of(node, 2)) if node.target is WHILE_LOOP else []


def captured_values(node: Node) -> list[Any]:
    """The operands that regions only read. Their placeholders follow those of carried values."""
    return list(argument_of(node, 3))


def module_paths(node: Node) -> list[str]:
    """The modules that the node is in, and those whose work it has taken over."""
    stack = node.meta.get("nn_module_stack", {}).values()
    return [*(path for path, _ in stack), *node.meta.get("more_modules", [])]


def add_module_paths(node: Node, paths: list[str]) -> None:
    node.meta["more_modules"] = [*node.meta.get("more_modules", []), *paths]
