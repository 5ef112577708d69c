"""Finds masks, whose huge negative values must never set a range."""

from torch.fx import Node

from ..pytorch.accuracy import MASK_CEILING, MASK_RATIO
from ..pytorch.graphs import argument_of, is_float, op_of
from .calibrate import Observations
from .editing import constant_of, only_user, scalar_of, variable_inputs
from .ops import CLAMPS, MAXIMA, RANGE_PRESERVING, SOFTMAXES, aten

# exp(-16) is below half a step of a 16-bit probability.
NEGLIGIBLE_LOGIT = 16.0
# Before a maximum, a mask need only be below the other values: by this share of their spread.
_MAXIMUM_MARGIN = 1 / 16
_FILLS = frozenset([aten.masked_fill, aten.constant_pad_nd, aten.where])
# The ops through which a masked element stays masked.
_WHOLE_STEPS = RANGE_PRESERVING | _FILLS | {aten.add, aten.sub, aten.mul, aten.div, aten._to_copy}
_STEPS = _WHOLE_STEPS | CLAMPS | {aten.maximum, aten.minimum, aten.cat, aten.log_softmax}


def filled_tensor(node: Node) -> Node | None:
    """The tensor that `node` passes on, if it puts a mask's value in some places."""
    if op_of(node) not in _FILLS:
        return None
    choices = [(argument_of(node, 0), argument_of(node, 2))]
    if op_of(node) is aten.where:
        choices = [(node.args[1], node.args[2]), (node.args[2], node.args[1])]
    for tensor, fill in choices:
        highest = (scalar_of(fill) or 0) if (many := constant_of(fill)) is None else many.max()
        if tensor in variable_inputs(node) and highest <= MASK_CEILING:
            return tensor  # type: ignore[no-any-return]
    return None


class Masks:
    """`masked_scores` lie between a mask and its softmax, and are best left in float.

    `floors` has the least value worth keeping for each tensor that holds a mask's values. Those
    saturate to it, and still count for nothing in the softmax or the maximum that they reach.
    """

    def __init__(self, nodes: list[Node], observations: Observations) -> None:
        self._observations = observations
        self._masked: set[Node] = set()
        for node in filter(is_float, nodes):
            if self._holds_mask(node):
                self._masked.add(node)
        self.masked_scores: set[Node] = set()
        self.floors: dict[Node, float] = {}
        margins: dict[Node, float] = {}
        for node in reversed(nodes):
            if op_of(node) is aten.log_softmax and node in self._masked:
                margins.setdefault(node, NEGLIGIBLE_LOGIT)
            if node in margins:
                self.floors[node] = observations[node].unmasked_low - margins[node]
                if self._stays_in_float(node):
                    self.masked_scores.add(node)
            for operand, margin in self._margins_of_operands(node, margins.get(node)):
                margins[operand] = max(margin, margins.get(operand, 0))

    def _holds_mask(self, node: Node) -> bool:
        seen, operands = self._observations[node], list(filter(is_float, node.all_input_nodes))
        is_huge = seen.low <= min(MASK_CEILING, -MASK_RATIO * max(seen.high, -seen.unmasked_low))
        has_gap = is_huge and (seen.high > 0 or seen.low < MASK_RATIO * seen.unmasked_low)
        if seen.minus_infinity_in is not None or has_gap or filled_tensor(node):
            return True
        if op_of(node) is aten.add and any(map(self._is_blank, operands)):
            return True
        return (
            op_of(node) in _STEPS and _gain_of(node) > 0 and not self._masked.isdisjoint(operands)
        )

    def _is_blank(self, node: Node) -> bool:
        """A mask is all zeros if no sample is padded, and must still work on one that is."""
        return node.op != "get_attr" and not self._spread(node) and not self._observations[node].low

    def _spread(self, node: Node) -> float:
        return self._observations[node].high - self._observations[node].unmasked_low

    def _margins_of_operands(self, node: Node, margin: float | None) -> list[tuple[Node, float]]:
        """How far below its other values each operand's masked ones must be."""
        operands = list(filter(is_float, node.all_input_nodes))
        if op_of(node) in SOFTMAXES:
            margin = NEGLIGIBLE_LOGIT
        elif op_of(node) in MAXIMA and operands and operands[0] in self._masked:
            margin = self._spread(operands[0]) * _MAXIMUM_MARGIN
        elif margin is None or op_of(node) not in _STEPS or _gain_of(node) <= 0:
            return []
        is_sum = op_of(node) in (aten.add, aten.sub)
        # What is added, or chosen in other places, may lift a masked value towards the rest.
        spreads = {x: self._spread(x) * (is_sum or op_of(node) is aten.cat) for x in operands}
        return [
            (x, margin / _gain_of(node) + sum(spreads.values()) - spreads[x])
            for x in operands
            if x in self._masked or (op_of(node) is not aten.sub and self._is_blank(x))
        ]

    def _stays_in_float(self, node: Node) -> bool:
        """Whether it holds scores, not only a mask, and nothing but a softmax comes of it."""
        user = only_user(node)
        if user is None or op_of(node) not in _WHOLE_STEPS or not self._spread(node):
            return False
        return op_of(user) in SOFTMAXES or user in self.masked_scores


def _gain_of(node: Node) -> float:
    """What the op multiplies a masked value by, or 0 if that is no known number."""
    if op_of(node) is aten.mul:
        return scalar_of(node.args[1]) or scalar_of(node.args[0]) or 0
    if op_of(node) is aten.div:
        divisor = scalar_of(node.args[1])
        return 1 / divisor if divisor and not node.kwargs else 0
    return 1
