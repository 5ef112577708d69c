"""Finds the sets of tensors whose channels can be rescaled, or reordered, at no cost.

A layer scales each channel of its result for free, and the next layers undo that in their weights.
What lies between them must commute with a positive gain, as ReLU, pools and residual adds do.
A new order also passes through any elementwise op, and through a depthwise convolution.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from torch import Tensor
from torch.fx import GraphModule, Node

from ..pytorch.graphs import argument_of, is_float, op_of, walk
from .editing import constant_of, scalar_of, shape_of, variable_inputs
from .ops import (
    LAYERS,
    TRANSPOSED_CONVOLUTIONS,
    aten,
    channel_axis,
    groups_of,
    is_elementwise,
    named,
)

CHANNEL_NORMS = named("layer_norm rms_norm")
_RECTIFIERS = named("relu leaky_relu prelu")
# Their upper limit is not scaled. That is exact for a channel that stays below it, or has gain 1.
CAPPED_RECTIFIERS = named("relu6 hardtanh")
_WINDOWS_1D = named("max_pool1d avg_pool1d adaptive_avg_pool1d upsample_nearest1d")
_WINDOWS_2D = named(
    "max_pool2d avg_pool2d adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d"
)
# These commute with an offset too. An average pool does not, since it may pad with zeros.
_AFFINE_STEPS = named(
    "add sub reshape squeeze unsqueeze permute mean amax slice select max_pool1d max_pool2d"
    " adaptive_avg_pool1d adaptive_avg_pool2d upsample_nearest1d upsample_nearest2d"
    " upsample_bilinear2d"
)


@dataclass(eq=False)
class ChannelSet:
    """`axes` has each tensor's axis of channels, counted from the end, in the graph's order."""

    axes: dict[Node, int] = field(default_factory=dict)
    writers: list[Node] = field(default_factory=list)
    readers: list[Node] = field(default_factory=list)

    def within(self, copies: Mapping[Node, Node]) -> "ChannelSet":
        """The same set in a copy of the graph."""
        writers, readers = ([copies[x] for x in nodes] for nodes in (self.writers, self.readers))
        return ChannelSet({copies[x]: axis for x, axis in self.axes.items()}, writers, readers)

    @property
    def allows_offsets(self) -> bool:
        steps = (node for node in self.axes if node not in self.writers)
        biases = (argument_of(x, parameters_of(x)[1]) for x in self.writers + self.readers)
        return (
            all(op_of(step) in _AFFINE_STEPS for step in steps)
            and all(op_of(writer) is not aten.rms_norm for writer in self.writers)
            and all(constant_of(bias) is not None for bias in biases)
            and not any(map(pads, self.readers))
        )


def parameters_of(node: Node) -> tuple[int, int]:
    """The positions of a layer's or a norm's weights and bias among its arguments."""
    return (2, 3) if op_of(node) in CHANNEL_NORMS else (1, 2)


def is_depthwise(node: Node) -> bool:
    """Whether the node is a layer that makes each channel from one channel."""
    if op_of(node) not in LAYERS - TRANSPOSED_CONVOLUTIONS:
        return False
    rows, inputs, *_ = shape_of(argument_of(node, 1))
    return inputs == 1 and rows == groups_of(node) > 1


def find_gain_sets(module: GraphModule, layers: Collection[Node]) -> list[ChannelSet]:
    """`layers` are those whose weights and bias may be changed, here and below."""
    found: list[ChannelSet] = []
    tried: set[Node] = set()
    taken: set[Node] = set()
    for node in walk(module):
        if node not in tried and (axis := _written_axis(node, layers)) is not None:
            channels = ChannelSet({node: axis})
            if grow(channels, GainRules(layers)) and taken.isdisjoint(channels.axes):
                found.append(channels)
                taken.update(channels.axes)
            tried.update(channels.axes)
    return found


def gain_set_after(function: Node, axis: int, layers: Collection[Node]) -> ChannelSet | None:
    """The set that would have the gains, if the function's table could apply some."""
    channels = ChannelSet({function: axis})
    is_closed = grow(channels, GainRules(layers, function)) and channels.writers == [function]
    is_capped = any(op_of(x) in CAPPED_RECTIFIERS for x in channels.axes if x is not function)
    return channels if is_closed and not is_capped else None


def order_set_of(layer: Node, layers: Collection[Node]) -> ChannelSet | None:
    channels = ChannelSet({layer: channel_axis(layer)})
    return channels if grow(channels, _OrderRules(layers)) else None


@dataclass(frozen=True)
class GainRules:
    layers: Collection[Node]
    table: Node | None = None

    def writes(self, node: Node, axis: int) -> bool:
        return node is self.table or _written_axis(node, self.layers) == axis

    def reads(self, user: Node, node: Node, axis: int) -> bool:
        return user in self.layers and user.args[0] is node and channel_axis(user) == axis

    def carriers(self, node: Node, members: Collection[Node]) -> list[Node]:
        """The operands that must be in the set if the node is."""
        operands = variable_inputs(node)
        if op_of(node) is aten.mul:
            return [max(operands, key=lambda x: (x in members, shape_of(x).numel()))]
        return operands if op_of(node) in (aten.add, aten.sub) else operands[:1]

    def axis_after(self, node: Node, operand: Node, axis: int) -> int | None:
        return _axis_after(node, operand, axis)

    def is_consistent(self, members: Collection[Node]) -> bool:
        """A product carries the gain of one factor. The other is a gate, as in squeeze-excite."""
        products = (x for x in members if op_of(x) is aten.mul and x is not self.table)
        return all(sum(x in members for x in product.args) == 1 for product in products)


class _OrderRules(GainRules):
    def writes(self, node: Node, axis: int) -> bool:
        return node in self.layers and groups_of(node) == 1 and channel_axis(node) == axis

    def reads(self, user: Node, node: Node, axis: int) -> bool:
        return super().reads(user, node, axis) and groups_of(user) == 1

    def carriers(self, node: Node, members: Collection[Node]) -> list[Node]:
        return variable_inputs(node)

    def axis_after(self, node: Node, operand: Node, axis: int) -> int | None:
        if node in self.layers:
            return axis if is_depthwise(node) and channel_axis(node) == axis else None
        if not is_elementwise(node):
            return _axis_after(node, operand, axis)
        constants = (x for x in node.all_input_nodes if x.op == "get_attr")
        is_alike = all(scalar_of(x) is not None for x in constants)
        return axis if is_alike and shape_of(node)[axis] == shape_of(operand)[axis] else None

    def is_consistent(self, members: Collection[Node]) -> bool:
        return True


def _written_axis(node: Node, layers: Collection[Node]) -> int | None:
    if node in layers:
        return channel_axis(node)
    if op_of(node) not in CHANNEL_NORMS:
        return None
    gain, offset = constant_of(argument_of(node, 2)), argument_of(node, 3)
    has_own_offset = not isinstance(offset, Node) or constant_of(offset) is not None
    return -1 if gain is not None and gain.dim() == 1 and has_own_offset else None


def grow(channels: ChannelSet, rules: GainRules) -> bool:
    """Adds all that must change with the set's first tensor. False if something cannot."""
    axes, pending = channels.axes, list(channels.axes)
    while pending:
        node = pending.pop()
        linked: list[tuple[Node, int | None]] = []
        if rules.writes(node, axes[node]):
            channels.writers.append(node)
        elif carriers := rules.carriers(node, axes):
            linked += [(x, _axis_before(node, x, axes[node], rules)) for x in carriers]
        else:
            return False
        for user in node.users:
            if rules.reads(user, node, axes[node]):
                channels.readers.append(user)
            else:
                linked.append((user, rules.axis_after(user, node, axes[node])))
        for other, axis in linked:
            if axis is None or axes.get(other, axis) != axis:
                return False
            if other not in axes:
                axes[other] = axis
                pending.append(other)
    channels.axes = dict(sorted(axes.items()))
    return rules.is_consistent(axes)


def _axis_before(node: Node, operand: Node, axis: int, rules: GainRules) -> int | None:
    is_tensor = isinstance(operand.meta.get("val"), Tensor)
    candidates = range(-len(shape_of(operand)), 0) if is_tensor else ()
    return next((x for x in candidates if rules.axis_after(node, operand, x) == axis), None)


def _axis_after(node: Node, operand: Node, axis: int) -> int | None:
    """Where the operand's channels are in the result, if the op commutes with their gains."""
    if not is_float(node) or node.op != "call_function":
        return None
    op, before, after = op_of(node), shape_of(operand), shape_of(node)
    moved: int | None = None
    if op in (aten.add, aten.sub):
        moved = axis if len(variable_inputs(node)) == 2 and not node.kwargs else None
    elif op is aten.mul:
        moved = axis
    elif node.args[0] is not operand or len(variable_inputs(node)) > 1:
        return None
    elif op in (aten.reshape, aten.squeeze, aten.unsqueeze):
        ends = (x for x in range(-len(after), 0) if after[x:].numel() == before[axis:].numel())
        moved = next((x for x in ends if after[x] == before[axis]), None)
    elif op is aten.permute:
        moved = [x % len(before) for x in argument_of(node, 1)].index(axis % len(before))
        moved -= len(before)
    elif op in (aten.mean, aten.amax, aten.select):
        axes = [argument_of(node, 1)] if op is aten.select else argument_of(node, 1) or ()
        reduced = [x % len(before) - len(before) for x in axes]
        dropped = sum(x > axis for x in reduced) if len(after) < len(before) else 0
        moved = axis + dropped if reduced and axis not in reduced else None
    elif _keeps_channels(node, axis):
        moved = axis
    return moved if moved is not None and after[moved] == before[axis] else None


def _keeps_channels(node: Node, axis: int) -> bool:
    op = op_of(node)
    if op in _WINDOWS_1D | _WINDOWS_2D:
        return axis < (-1 if op in _WINDOWS_1D else -2)
    if op is aten.constant_pad_nd:
        return not argument_of(node, 2) and not any(argument_of(node, 1)[-2 * axis - 2 :][:2])
    if op in CAPPED_RECTIFIERS:
        return op is aten.relu6 or scalar_of(argument_of(node, 1)) == 0
    return op in _RECTIFIERS or op is aten.slice


def pads(layer: Node) -> bool:
    padding = argument_of(layer, 4)
    if padding == "same":
        return shape_of(argument_of(layer, 1))[2:].numel() > 1
    return padding not in (None, "valid") and any(padding)
