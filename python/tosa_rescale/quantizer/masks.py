"""Finds attention masks, whose huge negative values must never set a range."""

from torch.fx import Node

from .calibrate import Observation, Observations
from .graphs import argument_of, is_float, scalar_of, variable_inputs
from .ops import RANGE_PRESERVING, SOFTMAXES, aten, is_elementwise, op_of

# Masks are usually -10,000 or less.
_MASK_CEILING = -1000.0
# exp(-16) is below half a step of a 16-bit probability.
_NEGLIGIBLE_LOGIT = 16.0


def _is_masking(seen: Observation) -> bool:
    return seen.has_minus_infinity or seen.low <= min(_MASK_CEILING, -100 * seen.high)


def filled_tensor(node: Node) -> Node | None:
    """The tensor that `node` passes on, if it puts a mask's value in some places."""
    if op_of(node) in (aten.masked_fill, aten.constant_pad_nd):
        choices = [(argument_of(node, 0), argument_of(node, 2))]
    elif op_of(node) is aten.where:
        choices = [(node.args[1], node.args[2]), (node.args[2], node.args[1])]
    else:
        return None
    for tensor, fill in choices:
        if tensor in variable_inputs(node) and (scalar_of(fill) or 0) <= _MASK_CEILING:
            return tensor  # type: ignore[no-any-return]
    return None


class Masks:
    """`masked_scores` lie between a mask and its softmax, and are left in float.

    `floors` has the least value worth keeping for each mask: lower ones saturate to it.
    """

    def __init__(self, nodes: list[Node], observations: Observations) -> None:
        self._observations = observations
        self.masked_scores: set[Node] = set()
        self.floors: dict[Node, float] = {}
        for softmax in (node for node in nodes if op_of(node) in SOFTMAXES):
            steps, masks, scores = self._trace(argument_of(softmax, 0))
            self.masked_scores.update(steps)
            spread = observations[scores].high - observations[scores].low
            for mask in masks:
                self._set_floor(mask, -2 * spread - _NEGLIGIBLE_LOGIT)

    def _trace(self, node: Node) -> tuple[list[Node], list[Node], Node]:
        """The steps from `node` back to the scores without a mask, the masks, and those scores."""
        operands = [operand for operand in variable_inputs(node) if is_float(operand)]
        is_step = op_of(node) in RANGE_PRESERVING or is_elementwise(node)
        if len(node.users) > 1 or not operands or not is_step:
            return [], [], node
        if op_of(node) is aten.add and len(node.all_input_nodes) == 2:
            for other, mask in (node.all_input_nodes, node.all_input_nodes[::-1]):
                if self._is_mask(mask):
                    steps, masks, scores = self._trace(other)
                    return [node, *steps], [mask, *masks], scores
        steps, masks, scores = self._trace(operands[0])
        if steps or filled_tensor(node) is not None:
            return [node, *steps], masks, scores
        return [], [], node

    def _is_mask(self, node: Node) -> bool:
        seen = self._observations[node]
        # A mask is all zeros if no sample is padded, and must still work on one that is.
        return (_is_masking(seen) or seen.low == seen.high) and not self._holds_scores(node)

    def _holds_scores(self, node: Node) -> bool:
        """Scores that one mask has been applied to look like a mask to the next."""
        steps, _, scores = self._trace(node)
        seen = self._observations[scores]
        return bool(steps) and seen.low != seen.high and not _is_masking(seen)

    def _set_floor(self, mask: Node, floor: float) -> None:
        self.floors[mask] = min(floor, self.floors.get(mask, 0))
        for operand in filter(is_float, mask.all_input_nodes):
            if op_of(mask) in RANGE_PRESERVING or _is_masking(self._observations[operand]):
                self._set_floor(operand, floor)
