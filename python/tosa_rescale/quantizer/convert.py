"""Writes a plan into a copy of the graph, as PT2E's quantize and dequantize ops."""

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..pytorch.graphs import argument_of, walk
from ..pytorch.quantization import Quantization
from .editing import add_call, add_constant, constant_of, copy_of, example, replace, shape_of
from .plan import Plan
from .regions import hoist_constants
from .regrouping import REGROUPED
from .weights import Weight

_OPS = torch.ops.quantized_decomposed
_BIAS_LIMIT = 2**31 - 1


def convert(module: GraphModule, plan: Plan) -> GraphModule:
    """Each op keeps its name. `float_name` gives that of the op behind a new one."""
    copies: dict[Node, Node] = {}
    converted = copy_of(module, copies)
    for node, value in plan.rounded_constants().items():
        constant = add_constant(copies[node], value, node.name)
        replace(copies[node], constant)
        copies[node] = constant
    activations = {x: plan.quantization_of(site) for site in plan.choices for x in site.nodes}
    for layer, weight in plan.weights.items():
        _quantize_layer(copies[layer], weight, activations[argument_of(layer, 0)].scale)
    for node, quantization in activations.items():
        if node.users or node.graph is module.graph:
            _note_channels(_quantize_tensor(copies[node], quantization), node, plan)
    for node in list(walk(converted)):
        if node.op == "get_attr" and not node.users:
            node.graph.erase_node(node)
    hoist_constants(converted)
    return converted


def float_name(name: str) -> str:
    return name.removeprefix("quantize_").removeprefix("dequantize_")


def _quantize_tensor(node: Node, quantization: Quantization) -> Node:
    """Returns the node of its codes."""
    users, arguments = list(node.users), quantization.arguments
    before = node.next
    while before.op == "placeholder":
        before = before.next
    origin = node if "nn_module_stack" in node.meta or not users else users[0]
    quantize, dequantize = _OPS.quantize_per_tensor.default, _OPS.dequantize_per_tensor.default
    if (value := constant_of(node)) is not None:
        codes = add_constant(before, quantize(value, *arguments), f"{node.name}_codes")
    else:
        codes = add_call(before, origin, quantize, node, *arguments, name=f"quantize_{node.name}")
        codes.meta["val"] = example(shape_of(node), quantization.dtype)
    real = add_call(before, origin, dequantize, codes, *arguments, name=f"dequantize_{node.name}")
    real.meta["val"] = example(shape_of(node))
    for user in users:
        user.replace_input_with(node, real)
    return codes


def _note_channels(codes: Node, node: Node, plan: Plan) -> None:
    """Tells `verify` how the tensor differs from the float model's: None if not by channel."""
    if REGROUPED in node.meta:
        codes.meta["custom"] = {"channels": None}
    elif node in plan.affines:
        axis, gain, offset = plan.affines[node]
        channels = {
            "axis": axis % len(shape_of(node)),
            "gain": gain.tolist(),
            "offset": offset.tolist(),
        }
        codes.meta["custom"] = {"channels": channels}


def _quantize_layer(layer: Node, weight: Weight, input_scale: float) -> None:
    _set_operand(layer, 1, weight.codes, weight.scales, weight.axis, weight.limit)
    if weight.bias is not None:
        # At the accumulator's scale, the convolution adds the bias for free.
        scales = (weight.scales.double() * input_scale).float()
        codes = (weight.bias.double() / scales).round()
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
    arguments += [-limit, limit, codes.dtype]
    real = add_call(layer, layer, dequantize, *arguments, name=f"dequantize_{name}")
    real.meta["val"] = example(codes.shape)
    layer.update_arg(index, real)
