"""Every decision about a quantization, as data beside the float graph."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from torch import Tensor
from torch.fx import Node

from ..pytorch.graphs import argument_of
from ..pytorch.quantization import Quantization
from .placement import Site
from .ranges import Choices
from .weights import Weight


class Affine(NamedTuple):
    """The tensor holds gain * x + offset along the axis, where x is the float model's."""

    axis: int
    gain: Tensor
    offset: Tensor


@dataclass(frozen=True)
class Plan:
    """`weights` is keyed by layer. `constants` has new float values for the graph's constants,
    under which each of the tensors in `affines` is no longer the float model's own.
    """

    choices: Choices
    weights: Mapping[Node, Weight]
    constants: Mapping[Node, Tensor] = field(default_factory=dict)
    affines: Mapping[Node, Affine] = field(default_factory=dict)
    wide: frozenset[Site] = frozenset()

    def quantization_of(self, site: Site) -> Quantization:
        return self.choices[site]["int16" if site in self.wide else "int8"]

    def widened(self, sites: Iterable[Site]) -> "Plan":
        return replace(self, wide=self.wide.union(sites))

    def rounded_constants(self) -> dict[Node, Tensor]:
        """The value that the quantized model has for each constant that it changes."""
        rounded = {argument_of(layer, 1): weight.values for layer, weight in self.weights.items()}
        biases = {argument_of(x, 2): w.bias for x, w in self.weights.items() if w.bias is not None}
        return {**self.constants, **rounded, **biases}
