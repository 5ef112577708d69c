"""What `verify` needs of a quantized source: its own arithmetic in floats, tensor by tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ..ports import Array, Port


class Description(NamedTuple):
    """Of a layer: the ops that compute one quantized tensor, or one output, from earlier ones."""

    name: str
    module: str
    ops: str
    source: str
    is_arithmetic: bool  # Whether it surely needs no table, which in 16 bits is approximate.
    has_weights: bool = False


@dataclass
class Trace:
    """One run. The last three have an entry for each tap."""

    outputs: list[Array]  # Real values, or codes if that is what the source returns.
    ports: list[Port]
    real: list[Array]  # What went into the quantize.
    codes: list[Array]


class Simulation(Protocol):
    """A tap is a quantized tensor outside any branch or loop."""

    @property
    def tapped_qdq(self) -> bytes:
        """The source as QDQ TOSA that returns each tap after its own results."""

    @property
    def taps(self) -> Sequence[Description]: ...

    @property
    def results(self) -> Sequence[Description | None]:
        """For each output, its layer, or None if that is a tap's."""

    @property
    def has_hidden_rounding(self) -> bool:
        """Whether some quantize is no tap."""

    def run(
        self, inputs: Sequence[Array], *, dither: bool = False, taps: Sequence[Array] = ()
    ) -> Trace:
        """With `dither`, each quantize gives either neighbouring code, at random.

        `taps` has codes that later layers read in place of those that this run computes.
        """
