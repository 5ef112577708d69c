"""Finds the streams: sets of tensors that norms read, and whose channels can be rotated at no cost.

The layers that write a stream rotate their weights, and those that read it turn them back. All that
lies between must be linear and treat the channels alike, as residual adds do. A norm commutes with
a rotation, once its readers have taken over its gain and offset.
"""

from collections.abc import Collection, Mapping

from torch import Tensor
from torch.fx import GraphModule, Node

from ..pytorch.graphs import argument_of, is_float, op_of, walk
from .channels import CHANNEL_NORMS, ChannelSet, GainRules, grow, pads
from .editing import (
    add_constant,
    constant_of,
    rewrite,
    scalar_of,
    set_operand,
    shape_of,
    variable_inputs,
)
from .ops import aten, channel_axis, groups_of, named
from .regrouping import REGROUPED
from .weights import operand_of

# Each result is a weighted mean of the operand's elements in one channel.
_AVERAGING_STEPS = named(
    "reshape permute squeeze unsqueeze slice select mean adaptive_avg_pool1d adaptive_avg_pool2d"
)
_LINEAR_STEPS = _AVERAGING_STEPS | named(
    "avg_pool1d avg_pool2d constant_pad_nd upsample_nearest1d upsample_nearest2d"
    " upsample_bilinear2d"
)
_LAYER_NORM_EPSILON = 1e-5  # ATen's default.


def find_streams(module: GraphModule, layers: Collection[Node]) -> list[ChannelSet]:
    """`layers` are those whose weights and bias may be changed."""
    rules, found, tried = _StreamRules(layers), [], set[Node]()
    for node in walk(module):
        if node in layers and node not in tried and rules.writes(node, channel_axis(node)):
            stream = ChannelSet({node: channel_axis(node)})
            if grow(stream, rules) and norms_in(stream) and _norms_can_be_bare(stream):
                found.append(stream)
            tried.update(stream.axes)
    return found


def _norm_behind(node: Node) -> Node | None:
    """The norm whose result the node is, or only averages."""
    while op_of(node) in _AVERAGING_STEPS:
        node = argument_of(node, 0)
    return node if op_of(node) in CHANNEL_NORMS else None


def norms_in(stream: ChannelSet) -> list[Node]:
    return [node for node in stream.axes if op_of(node) in CHANNEL_NORMS]


def is_centred(stream: ChannelSet) -> bool:
    """Whether only layer norms read it, so that the mean over its channels has no effect."""
    norms = [_norm_behind(argument_of(reader, 0)) for reader in stream.readers]
    return all(norm and op_of(norm) is aten.layer_norm for norm in norms)


class _StreamRules(GainRules):
    def writes(self, node: Node, axis: int) -> bool:
        if op_of(node) is aten.embedding:
            return axis == -1 and constant_of(node.args[0]) is not None
        is_dense = node in self.layers and groups_of(node) == 1 and channel_axis(node) == axis
        return is_dense or constant_of(node) is not None

    def reads(self, user: Node, node: Node, axis: int) -> bool:
        return super().reads(user, node, axis) and groups_of(user) == 1

    def carriers(self, node: Node, members: Collection[Node]) -> list[Node]:
        is_join = op_of(node) in (aten.add, aten.sub, aten.cat)
        return node.all_input_nodes if is_join else variable_inputs(node)[:1]

    def axis_after(self, node: Node, operand: Node, axis: int) -> int | None:
        op = op_of(node)
        if op in _LINEAR_STEPS:
            return super().axis_after(node, operand, axis)
        if op in (aten.add, aten.sub):
            commutes = all(isinstance(x, Node) for x in node.args[:2])
        elif op is aten.cat:
            commutes = (argument_of(node, 1) or 0) % len(shape_of(node)) != axis % len(
                shape_of(node)
            )
        elif op in (aten.mul, aten.div):
            commutes = scalar_of(node.args[1]) is not None and not node.kwargs
        else:
            is_norm = op in CHANNEL_NORMS and len(argument_of(node, 1)) == 1
            commutes = is_norm and axis == -1 and variable_inputs(node) == [node.args[0]]
        fits = commutes and is_float(node) and shape_of(node)[axis] == shape_of(operand)[axis]
        return axis if fits else None

    def is_consistent(self, members: Collection[Node]) -> bool:
        return True


def _norms_can_be_bare(stream: ChannelSet) -> bool:
    """Whether their gains and offsets can go into the readers, and their means into the writers."""
    for user in (user for node in stream.axes if _norm_behind(node) for user in node.users):
        if op_of(user) not in _AVERAGING_STEPS and (user not in stream.readers or pads(user)):
            return False
    has_means = any(op_of(norm) is aten.layer_norm for norm in norms_in(stream))
    return bool(stream.readers) and (is_centred(stream) or not has_means)


def rotate(streams: Mapping[ChannelSet, Tensor]) -> None:
    """Multiplies each stream's channels by its orthogonal matrix."""
    for stream, rotation in streams.items():
        written = rotation - rotation.mean(1, keepdim=True) if is_centred(stream) else rotation
        for writer in stream.writers:
            _rotate_result(writer, stream.axes[writer], written)
        for reader in stream.readers:
            if norm := _norm_behind(argument_of(reader, 0)):
                _take_over_affine(reader, norm)
            set_operand(reader, 1, _along(operand_of(reader, 1, {}), 1, rotation))
        for norm in norms_in(stream):
            _make_bare(norm)
        for node in stream.axes:
            node.meta[REGROUPED] = True
    for graph in {stream.readers[0].graph for stream in streams}:
        graph.eliminate_dead_code()


def _along(value: Tensor, axis: int, matrix: Tensor) -> Tensor:
    return (value.movedim(axis, -1) @ matrix.T).movedim(-1, axis).contiguous()


def _rotate_result(writer: Node, axis: int, matrix: Tensor) -> None:
    if (constant := constant_of(writer)) is not None:
        [user] = writer.users
        rotated = add_constant(writer, _along(constant, axis, matrix), writer.name)
        rotated.meta[REGROUPED] = True
        user.replace_input_with(writer, rotated)
    elif op_of(writer) is aten.embedding:
        set_operand(writer, 0, _along(operand_of(writer, 0, {}), 1, matrix))
    else:
        for index in (1, 2):
            set_operand(writer, index, _along(operand_of(writer, index, {}), 0, matrix))


def _take_over_affine(reader: Node, norm: Node) -> None:
    weight = operand_of(reader, 1, {})
    if op_of(norm) is aten.layer_norm and (offset := operand_of(norm, 3, {})) is not None:
        shift = (weight.movedim(1, -1) @ offset).reshape(len(weight), -1).sum(1)
        set_operand(reader, 2, operand_of(reader, 2, {}) + shift)
    if (gain := operand_of(norm, 2, {})) is not None:
        set_operand(reader, 1, (weight.movedim(1, -1) * gain).movedim(-1, 1))


def _make_bare(norm: Node) -> None:
    """A stream with layer norms is centred by now, so they need not subtract a mean."""
    epsilon = argument_of(norm, 3)
    if op_of(norm) is aten.layer_norm:
        epsilon = norm.args[4] if len(norm.args) > 4 else _LAYER_NORM_EPSILON
    rewrite(norm, aten.rms_norm.default, *norm.args[:2], None, epsilon)
