"""Runs the float model and records what each tensor holds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..pytorch.accuracy import MASK_CEILING
from ..pytorch.graphs import COND, argument_of, op_of, regions_of, walk
from ..pytorch.interpreter import execute
from ..pytorch.origins import describe
from ..pytorch.samples import Frame
from .editing import only_user
from .ops import aten

# A mask that was scaled down after it was applied may be as high as this.
HIGHEST_MASK = -100.0


@dataclass
class Observation:
    """`low` and `high` bound the finite values and zero. So does `unmasked_low`, without masks."""

    low: float = 0.0
    high: float = 0.0
    unmasked_low: float = 0.0
    all_integers: bool = True
    # The first frame in which the tensor held such a value.
    minus_infinity_in: int | None = None
    nan_or_plus_infinity_in: int | None = None
    # The least of the rows' maxima, for the operand of a softmax.
    least_row_maximum: float = math.inf
    # `low` and `high` of each run.
    extremes: list[tuple[float, float]] = field(default_factory=list)

    def update(self, value: Tensor, frame: int) -> None:
        if not value.numel():
            return
        low, high = map(float, value.aminmax())
        if not math.isfinite(low + high):
            if low == -math.inf and self.minus_infinity_in is None:
                self.minus_infinity_in = frame
            if not high < math.inf and self.nan_or_plus_infinity_in is None:
                self.nan_or_plus_infinity_in = frame
            value = value.nan_to_num(0, 0, 0)
            low, high = map(float, value.aminmax())
        self.extremes.append((low, high))
        self.low, self.high = min(self.low, low), max(self.high, high)
        if low < HIGHEST_MASK:
            low = float(value.masked_fill(value <= max(MASK_CEILING, low / 2), 0).min())
        self.unmasked_low = min(self.unmasked_low, low)
        self.all_integers = self.all_integers and torch.equal(value, value.round())


Observations = dict[Node, Observation]


class Calibration(NamedTuple):
    observations: Observations
    untaken: list[str]  # The branches and loop bodies that no frame ran.


def calibrate(
    module: GraphModule,
    frames: Iterable[tuple[int, Frame]],
    constants: Mapping[Node, Tensor] | None = None,
) -> Calibration:
    """Takes each frame with its number. `constants` replace those of the graph."""
    observations: Observations = defaultdict(Observation)
    number = 0

    def visit(node: Node, value: Tensor) -> Tensor:
        seen = observations[node]
        value = constants.get(node, value) if constants else value
        if node.op != "get_attr" or not seen.extremes:
            seen.update(value, number)
        if (user := only_user(node)) and op_of(user) is aten.softmax and value.numel():
            least = float(value.amax(argument_of(user, 1)).min())
            seen.least_row_maximum = min(seen.least_row_maximum, least)
        return value

    entered: set[GraphModule] = set()
    skipped: dict[GraphModule, list[Frame]] = defaultdict(list)

    def at_region(region: GraphModule, operands: Frame, runs: bool) -> None:
        if runs:
            entered.add(region)
            skipped.pop(region, None)
        elif region not in entered:
            skipped[region].append(operands)

    for number, inputs in frames:  # noqa: B007
        execute(module, inputs, visit, at_region)
    untaken = []
    for node in walk(module):  # Outer regions come first, and may enter those inside them.
        for index, region in enumerate(regions_of(node)):
            if region in skipped:
                part = ("true branch", "false branch")[index] if node.target is COND else "body"
                untaken.append(f"the {part} of {describe(node)}")
                for operands in skipped.pop(region):
                    execute(region, operands, visit, at_region)
                _forgive_non_finite(region, observations)
    return Calibration(observations, untaken)


def _forgive_non_finite(region: GraphModule, observations: Observations) -> None:
    """A branch's condition often exists to keep such inputs out of it."""
    for node in walk(region):
        observations[node].minus_infinity_in = observations[node].nan_or_plus_infinity_in = None
