"""Writes the chosen quantizations into the graph as PT2E's quantize and dequantize ops."""

from dataclasses import astuple

import torch
import torch.ao.quantization.fx._decomposed  # Registers the ops.
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from .graphs import add_call, add_constant, argument_of, constant_of, regions_of, walk
from .ranges import Quantization
from .regions import hoist_constants
from .samples import FlatInputs
from .weights import WEIGHT_LIMIT, Weight

_OPS = torch.ops.quantized_decomposed
_BIAS_LIMIT = 2**31 - 1


def convert(
    module: GraphModule,
    activations: dict[Node, Quantization],
    weights: dict[Node, Weight],
    example: FlatInputs,
    in_spec: pytree.TreeSpec,
) -> ExportedProgram:
    for layer, weight in weights.items():
        _quantize_layer(layer, weight, activations[argument_of(layer, 0)].scale)
    for node, quantization in activations.items():
        if node.users or node.graph is module.graph:
            _quantize_tensor(node, quantization)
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


def _quantize_layer(layer: Node, weight: Weight, input_scale: float) -> None:
    _set_operand(layer, 1, weight.codes, weight.scales, weight.axis, WEIGHT_LIMIT)
    if (bias := constant_of(argument_of(layer, 2))) is not None:
        # At the accumulator's scale, the convolution adds the bias for free.
        scales = (weight.scales.double() * input_scale).float()
        codes = (bias.double() / scales).round()
        if codes.abs().max() <= _BIAS_LIMIT:
            axis = None if weight.axis is None else 0
            _set_operand(layer, 2, codes.int(), scales, axis, _BIAS_LIMIT)


def _set_operand(
    layer: Node, index: int, codes: Tensor, scales: Tensor, axis: int | None, limit: int
) -> None:
    name = f"{layer.name}_{'weight' if index == 1 else 'bias'}"
    arguments: list[object] = [add_constant(layer, codes, f"{name}_codes")]
    if axis is None:
        dequantize = _OPS.dequantize_per_tensor.default
        arguments += [float(scales), 0]
    else:
        dequantize = _OPS.dequantize_per_channel.default
        zeros = torch.zeros(len(scales), dtype=torch.int64)
        arguments += [
            add_constant(layer, scales, f"{name}_scales"),
            add_constant(layer, zeros, f"{name}_zero_points"),
            axis,
        ]
    layer.update_arg(
        index, add_call(layer, layer, dequantize, *arguments, -limit, limit, codes.dtype)
    )


def _with_own_constants(module: GraphModule) -> GraphModule:
    """Keeps one buffer for each distinct constant in use, sharing no memory with the model."""
    holder, names = torch.nn.Module(), {}
    for node in module.graph.find_nodes(op="get_attr"):
        if (value := constant_of(node)) is None:
            holder.add_module(node.target, module.get_submodule(node.target))
            continue
        identity = (value.data_ptr(), value.dtype, value.shape, value.stride())
        if identity not in names:
            names[identity] = node.name
            holder.register_buffer(node.name, value.clone(memory_format=torch.contiguous_format))
        node.target = names[identity]
    return GraphModule(holder, module.graph)
