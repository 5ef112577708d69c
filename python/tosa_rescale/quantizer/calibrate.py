"""Runs the float model and records what each tensor holds."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from .execute import execute
from .graphs import COND, describe, regions_of, walk
from .ops import LAYERS, op_of
from .samples import FlatInputs


@dataclass
class Observation:
    """`low` and `high` bound the finite values and zero."""

    low: float = 0.0
    high: float = 0.0
    count: int = 0
    all_integers: bool = True
    has_minus_infinity: bool = False
    has_nan_or_plus_infinity: bool = False
    total: Tensor | None = None

    def update(self, value: Tensor) -> None:
        self.count += 1
        if not value.numel():
            return
        low, high = map(float, value.aminmax())
        if not math.isfinite(low + high):
            self.has_minus_infinity |= low == -math.inf
            self.has_nan_or_plus_infinity |= not high < math.inf
            low, high = map(float, value.nan_to_num(0, 0, 0).aminmax())
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.all_integers = self.all_integers and torch.equal(value, value.round())


Observations = dict[Node, Observation]


def observe(
    module: GraphModule, samples: list[FlatInputs], on_run: Callable[[], object]
) -> Observations:
    observations: Observations = defaultdict(Observation)

    def visit(node: Node, value: Tensor) -> Tensor:
        seen = observations[node]
        if node.op != "get_attr" or not seen.count:
            seen.update(value)
        if node.op != "get_attr" and any(op_of(user) in LAYERS for user in node.users):
            seen.total = value if seen.total is None else seen.total + value
        return value

    entered: set[GraphModule] = set()
    skipped: dict[GraphModule, list[FlatInputs]] = defaultdict(list)

    def at_region(region: GraphModule, operands: FlatInputs, runs: bool) -> None:
        if runs:
            entered.add(region)
            skipped.pop(region, None)
        elif region not in entered:
            skipped[region].append(operands)

    for inputs in samples:
        execute(module, inputs, visit, at_region)
        on_run()
    for node in walk(module):  # Outer regions come first, and may enter those inside them.
        for index, region in enumerate(regions_of(node)):
            if region in skipped:
                part = ("true branch", "false branch")[index] if node.target is COND else "body"
                warnings.warn(
                    f"the {part} of {describe(node)} was never taken during calibration, so its"
                    " ranges come from inputs that do not take it: add inputs that do",
                    stacklevel=3,
                )
                for operands in skipped.pop(region):
                    execute(region, operands, visit, at_region)
                _forgive_non_finite(region, observations)
    return observations


def _forgive_non_finite(region: GraphModule, observations: Observations) -> None:
    """A branch's condition often exists to keep such inputs out of it."""
    for node in walk(region):
        observations[node].has_minus_infinity = False
        observations[node].has_nan_or_plus_infinity = False
