"""Folds what is constant, so that each layer is one op with a constant weight and bias."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ..errors import InputError
from ..pytorch.accuracy import MASK_CEILING
from ..pytorch.graphs import argument_of, is_float, op_of, regions_of
from ..pytorch.origins import describe
from .assignments import join_assignments
from .branches import merge_branches
from .editing import (
    add_call,
    add_constant,
    add_module_paths,
    by_channel,
    constant_of,
    example,
    module_paths,
    only_user,
    replace,
    rewrite,
    scalar_of,
    shape_of,
)
from .ops import (
    LAYERS,
    MATMULS,
    TRANSPOSED_CONVOLUTIONS,
    aten,
    channel_axis,
    has_tag,
    is_elementwise,
)
from .regions import sink_constants

_INTEGER_STEPS = frozenset(
    [aten.add, aten.sub, aten.mul, aten.sum, aten.reshape, aten.unsqueeze, aten.expand, aten.slice]
)
# They read only their operand's type. What an `empty` tensor holds must not depend on chance.
_EMPTIES = frozenset(
    [aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten.empty_permuted]
)


def simplify(module: GraphModule) -> None:
    for node in module.graph.nodes:
        if op_of(node) in (aten.view, aten._unsafe_view):
            node.target = aten.reshape.default  # A view needs strides that these edits may change.
    join_assignments(module)
    _move_casts_before_integer_arithmetic(module)
    _fold_constants(module)
    module.graph.eliminate_dead_code()
    for node in list(module.graph.nodes):
        if op_of(node) in MATMULS:
            _matmul_to_linear(node)
        elif op_of(node) is aten.sub:
            _add_subtracted_mask(node)
    merge_branches(module)
    for node in list(module.graph.nodes):
        if op_of(node) in LAYERS and constant_of(node.args[1]) is not None:
            if argument_of(node, 2) is None:  # Rounding the weights will give it one.
                _set_bias(node, torch.zeros(shape_of(node)[channel_axis(node)]))
            while _fold_next_op(node):
                pass
    give_each_user_its_constants(module)
    module.graph.eliminate_dead_code()


def _move_casts_before_integer_arithmetic(module: GraphModule) -> None:
    """For a mask of 0s and 1s, `1 - mask` is safe, but that cannot be proved of any integer.

    Where only floats are made of the result, the operands become floats, which get a range.
    """
    for node in reversed(module.graph.nodes):
        if op_of(node) not in _INTEGER_STEPS or node.kwargs.get("dtype"):
            continue
        feeds_floats = all(is_float(user) and is_elementwise(user) for user in node.users)
        operands = node.all_input_nodes
        if feeds_floats and all(map(_is_integer, [node, *operands])):
            for operand in operands:
                cast = add_call(node, node, aten._to_copy.default, operand)
                cast.kwargs = {"dtype": torch.float32}
                cast.meta["val"] = example(shape_of(operand))
                node.replace_input_with(operand, cast)
            node.meta["val"] = example(shape_of(node))


def _is_integer(node: Node) -> bool:
    return getattr(node.meta.get("val"), "dtype", None) in (torch.int32, torch.int64)


def _fold_constants(module: GraphModule) -> None:
    known: dict[Node, Any] = {}
    for node in list(module.graph.nodes):
        if regions_of(node):
            sink_constants(node)
            for region in regions_of(node):
                simplify(region)
        elif (value := constant_of(node)) is not None:
            known[node] = value
        elif op_of(node) is aten._assert_tensor_metadata:
            module.graph.erase_node(node)
        elif _is_copy(node):
            replace(node, node.all_input_nodes[0])
        elif op_of(node) is aten.full_like or op_of(node) in _EMPTIES:
            fill = argument_of(node, 1) if op_of(node) is aten.full_like else 0
            value = torch.full(shape_of(node), fill, dtype=node.meta["val"].dtype)
            constant = add_constant(node, value, node.name)
            known[constant] = value
            replace(node, constant)
        elif node.op == "call_function" and all(x in known for x in node.all_input_nodes):
            if has_tag(node, torch.Tag.nondeterministic_seeded):
                raise InputError(f"{describe(node)} draws random numbers: make them an input")
            target: Any = node.target
            args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
            known[node] = value = target(*args, **kwargs)
            if isinstance(value, Tensor):
                constant = add_constant(node, value, node.name)
                known[constant] = value
                replace(node, constant)


def _is_copy(node: Node) -> bool:
    if op_of(node) not in (aten.clone, aten.alias, aten._to_copy):
        return False
    # A region may neither take nor return two names for one tensor.
    if any(user.op == "output" or regions_of(user) for user in node.users):
        return False
    return bool(node.meta["val"].dtype == node.all_input_nodes[0].meta["val"].dtype)


def _matmul_to_linear(node: Node) -> None:
    """A product with a constant matrix is a layer, whose weights get a scale per channel."""
    x, matrix = argument_of(node, 0), constant_of(node.args[1])
    if matrix is None or not 2 <= matrix.dim() <= x.meta["val"].dim():
        return
    if matrix.shape[:-2].numel() == 1:
        weight = add_constant(node, matrix.reshape(matrix.shape[-2:]).T, f"{node.name}_weight")
        rewrite(node, aten.linear.default, x, weight)


def _add_subtracted_mask(node: Node) -> None:
    """`scores - padding * 1e9` gets the usual form, in which a mask is negative and added."""
    scores, mask = node.args[:2]
    if not isinstance(mask, Node) or op_of(mask) is not aten.mul or not only_user(mask):
        return
    for size, flags in (mask.args, mask.args[::-1]):
        if (gain := scalar_of(size) or 0) >= -MASK_CEILING and is_float(mask) and not node.kwargs:
            rewrite(mask, aten.mul.Tensor, flags, -gain)
            rewrite(node, aten.add.Tensor, scores, mask)
            return


def _set_bias(layer: Node, bias: Tensor) -> None:
    constant = add_constant(layer, bias, f"{layer.name}_bias")
    layer.args = (*layer.args[:2], constant, *layer.args[3:])


def _fold_next_op(layer: Node) -> bool:
    """Folds in a product or a sum with one constant per channel. A batch norm is one of each."""
    user, weight = only_user(layer), constant_of(layer.args[1])
    if user is None or weight is None or user.kwargs or op_of(user) not in (aten.mul, aten.add):
        return False
    operand = user.args[1] if user.args[0] is layer else user.args[0]
    channels = by_channel(operand, shape_of(layer), channel_axis(layer))
    # A mask over the channels stays one, and would otherwise set the layer's range.
    if channels is None or not channels.isfinite().all() or _is_mask(user, channels):
        return False
    if (bias := constant_of(layer.args[2])) is None:
        return False
    if op_of(user) is aten.add:
        _set_bias(layer, bias + channels)
    else:
        weight = _scale_channels(layer, weight, channels)
        layer.update_arg(1, add_constant(layer, weight, f"{layer.name}_weight"))
        _set_bias(layer, bias * channels)
    add_module_paths(layer, module_paths(user))
    replace(user, layer)
    return True


def _is_mask(user: Node, channels: Tensor) -> bool:
    is_masked = channels <= MASK_CEILING
    return op_of(user) is aten.add and bool(is_masked.any() and (channels == 0).any())


def _scale_channels(layer: Node, weight: Tensor, gains: Tensor) -> Tensor:
    if op_of(layer) in TRANSPOSED_CONVOLUTIONS:  # Its axes are inputs, then outputs per group.
        per_group = gains.reshape(-1, weight.shape[1])
        gains = per_group.repeat_interleave(len(weight) // len(per_group), 0)
    return weight * gains.reshape(*gains.shape, *[1] * (weight.dim() - gains.dim()))


def give_each_user_its_constants(module: GraphModule) -> None:
    """One user may need a constant quantized, and another need it in float."""
    for node in module.graph.find_nodes(op="get_attr", sort=False):
        for user in list(node.users)[1:]:
            with module.graph.inserting_before(user):
                user.replace_input_with(node, module.graph.node_copy(node))
