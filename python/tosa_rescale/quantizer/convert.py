"""Writes the chosen quantizations into the graph as PT2E's quantize and dequantize ops."""

from dataclasses import astuple

import torch
import torch.ao.quantization.fx._decomposed  # Registers the ops.
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from .graphs import add_call, add_constant, argument_of, constant_of, regions_of, walk
from .ranges import Quantization
from .regions import hoist_constants
from .samples import FlatInputs
from .weights import WEIGHT_LIMIT, Weight

_OPS = torch.ops.quantized_decomposed


def convert(
    module: GraphModule,
    activations: dict[Node, Quantization],
    weights: dict[Node, Weight],
    example: FlatInputs,
    in_spec: pytree.TreeSpec,
) -> ExportedProgram:
    for node, quantization in activations.items():
        if node.users or node.graph is module.graph:
            _quantize_tensor(node, quantization)
    for layer, weight in weights.items():
        _quantize_weight(layer, weight)
    for graph_module in [module, *(region for node in walk(module) for region in regions_of(node))]:
        for constant in graph_module.graph.find_nodes(op="get_attr"):
            if not constant.users:
                graph_module.graph.erase_node(constant)
    hoist_constants(module)
    args, kwargs = pytree.tree_unflatten(example, in_spec)
    return torch.export.export(_with_own_constants(module), args, kwargs)


def _quantize_tensor(node: Node, quantization: Quantization) -> None:
    users, arguments = list(node.users), astuple(quantization)
    before = node.next
    while before.op == "placeholder":
        before = before.next
    origin = node if "nn_module_stack" in node.meta or not users else users[0]
    if (value := constant_of(node)) is not None:
        integers = _OPS.quantize_per_tensor(value, *arguments)
        codes = add_constant(before, integers, f"{node.name}_codes")
    else:
        codes = add_call(before, origin, _OPS.quantize_per_tensor.default, node, *arguments)
    dequantized = add_call(before, origin, _OPS.dequantize_per_tensor.default, codes, *arguments)
    for user in users:
        user.replace_input_with(node, dequantized)


def _quantize_weight(layer: Node, weight: Weight) -> None:
    name = argument_of(layer, 1).name.removesuffix("_rounded")
    codes = add_constant(layer, weight.codes, f"{name}_codes")
    storage = (-WEIGHT_LIMIT, WEIGHT_LIMIT, torch.int8)
    if weight.axis is None:
        dequantize = _OPS.dequantize_per_tensor.default
        arguments: tuple[object, ...] = (float(weight.scales), 0)
    else:
        dequantize = _OPS.dequantize_per_channel.default
        scales = add_constant(layer, weight.scales, f"{name}_scales")
        zero_points = add_constant(layer, weight.zero_points, f"{name}_zero_points")
        arguments = (scales, zero_points, weight.axis)
    layer.update_arg(1, add_call(layer, layer, dequantize, codes, *arguments, *storage))


def _with_own_constants(module: GraphModule) -> GraphModule:
    """Keeps one buffer for each distinct constant in use, sharing no memory with the model."""
    holder, names = torch.nn.Module(), {}
    for node in module.graph.find_nodes(op="get_attr"):
        if (value := constant_of(node)) is None:
            holder.add_module(node.target, module.get_submodule(node.target))
            continue
        identity = (value.data_ptr(), value.dtype, value.shape, value.stride())
        if identity not in names:
            names[identity] = f"{node.name}"
            holder.register_buffer(node.name, value.clone(memory_format=torch.contiguous_format))
        node.target = names[identity]
    return GraphModule(holder, module.graph)
