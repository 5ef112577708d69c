"""Measures what quantization and lowering lose, layer by layer.

A tie that rounds the other way in one layer grows in the next ones, and that is no fault. So each
layer is computed again from the codes that the integer graph really gave it, and only that error
decides. The accumulated figures are reported beside it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch.fx import Node

from ..compiled import Compiled
from ..ports import Array, Port
from ..pytorch.accuracy import Reference
from ..pytorch.graphs import floats_behind
from ..pytorch.samples import Samples
from .float_model import FloatModel, FloatTrace
from .own_costs import MAX_SAMPLES, Sample, own_costs
from .pieces import Pieces
from .program import Program
from .results import Layer, Output
from .simulation import Simulation
from .tallies import OutputTally, Tally, finite_db


class Comparison:
    """`shipped` is the graph that `compile` builds, and `tapped` one that shows inner tensors."""

    def __init__(
        self,
        simulation: Simulation,
        shipped: Compiled,
        tapped: Compiled,
        inputs: Sequence[Port],
        timeout: float,
    ) -> None:
        self._simulation, self._shipped, self._tapped = simulation, shipped, tapped
        self._graphs = Pieces(shipped), Pieces(tapped)
        self._inputs, self._timeout = inputs, timeout
        self._outputs = [OutputTally(Tally(port)) for port in shipped.outputs]
        self._tallies: list[Tally] = []
        self._kept: list[Sample] = []
        # For each frame, the model's own outputs: float, quantized and integer.
        self._values: list[list[Sequence[Array]]] = []

    def add(
        self, frame: Sequence[Array], original: FloatTrace | None, keep: bool
    ) -> Sequence[Array]:
        """Returns the integer graph's codes. A few frames are to `keep`, for each layer's cost."""
        codes = [port.quantize(values) for port, values in zip(self._inputs, frame, strict=True)]
        # The integer graph goes first: only it has a time limit for a loop that never ends.
        shipped, tapped = (graph.run(codes, self._timeout) for graph in self._graphs)
        # A result that was left in float gets its scale from ranges, which may differ by build.
        outputs = [
            port.unrounded(other.dequantize(values)) if other.scale != port.scale else values
            for port, other, values in zip(
                self._shipped.outputs, self._tapped.outputs, tapped, strict=False
            )
        ]
        taps = tapped[len(shipped) :]
        quantized = self._simulation.run(frame)
        if not self._tallies:
            layers = zip(quantized.ports, self._simulation.taps, strict=True)
            self._tallies = [Tally(port, layer.is_arithmetic) for port, layer in layers]
        ideal = original.taps if original else []
        for tap, tally in enumerate(self._tallies):
            tally.add_rounding(quantized.real[tap])
            rounded = tally.port.dequantize(quantized.codes[tap])
            tally.add_values(taps[tap], rounded, ideal[tap] if ideal else None)
        # A program may also read an input unquantized, but the graph has only its port's codes.
        given = [port.dequantize(x) for port, x in zip(self._inputs, codes, strict=True)]
        self._add_layer_errors(given, taps, outputs)

        dithered = self._simulation.run(frame, dither=True).outputs
        for output, *values in zip(
            self._outputs, shipped, outputs, quantized.outputs, dithered, strict=True
        ):
            output.add(*values)
        if original:
            own = [output.layer for output in self._outputs[: len(original.outputs)]]
            found = (
                [x.real(y) for x, y in zip(own, ys, strict=False)]
                for ys in (quantized.outputs, shipped)
            )
            expected = [x.real(y) for x, y in zip(own, original.outputs, strict=True)]
            self._values.append([expected, *found])
        if keep and len(self._kept) < MAX_SAMPLES:
            self._kept.append(Sample(frame, ideal))
        return shipped

    def _add_layer_errors(
        self, inputs: Sequence[Array], taps: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        exact = dithered = self._simulation.run(inputs, taps=taps)
        if self._simulation.has_hidden_rounding:
            dithered = self._simulation.run(inputs, dither=True, taps=taps)
        for tally, *values in zip(self._tallies, taps, exact.real, dithered.real, strict=True):
            tally.add_error(*values)
        for output, *values in zip(
            self._outputs, outputs, exact.outputs, dithered.outputs, strict=True
        ):
            output.layer.add_error(*values)

    def layers(self, tolerance: float) -> tuple[Layer, ...]:
        simulation = self._simulation
        costs: Sequence[float | None] = [None] * len(self._tallies)
        if isinstance(simulation, Program):
            taps = zip(self._tallies, simulation.taps, strict=True)
            rounds = [tally.is_rounded or layer.has_weights for tally, layer in taps]
            costs = own_costs(simulation, self._kept, rounds)
        layers = [*zip(self._tallies, simulation.taps, costs, strict=True)]
        results = zip(self._outputs, simulation.results, strict=True)
        layers += [(output.layer, layer, None) for output, layer in results if layer]
        return tuple(tally.result(layer, cost, tolerance) for tally, layer, cost in layers)

    def outputs(
        self, tolerance: float, float_model: FloatModel | None, samples: Samples
    ) -> tuple[Output, ...]:
        outputs = [output.result(tolerance) for output in self._outputs]
        for index, node in enumerate(float_model.results if float_model else ()):
            figures = self._accuracy(index, node, samples.labels)
            outputs[index] = replace(outputs[index], **figures)
        return tuple(outputs)

    def _accuracy(self, index: int, node: Node, labels: Sequence[str]) -> dict[str, Any]:
        """The fields of an `Output` that need the float model, whose result is `node`."""
        expected, quantized, integer = ([[row[i][index]] for row in self._values] for i in range(3))
        if self._outputs[index].layer.port.scale is None:
            same = sum(float((x == y).mean()) for [x], [y] in zip(expected, integer, strict=True))
            return {"agreement": same / len(expected), **self._accuracy_behind(index)}
        reference = Reference(expected, [node])
        worst = reference.worst(integer)
        name = self._shipped.outputs[index].name
        return {
            "quantization_sqnr": finite_db(reference.worst(quantized).sqnr),
            "total_sqnr": finite_db(worst.sqnr),
            "worst_place": f"{name}{worst.part} of {labels[worst.sample]}",
        }

    def _accuracy_behind(self, index: int) -> dict[str, Any]:
        """An index or a boolean has the SQNR of the quantized tensors that it is computed from."""
        if not isinstance(program := self._simulation, Program):
            return {}
        taps = map(program.tap_of, floats_behind([program.outputs[index]]))
        tallies = [self._tallies[tap] for tap in taps if tap is not None]
        if not (tallies := [tally for tally in tallies if tally.total.count]):
            return {}
        return {
            "quantization_sqnr": min(finite_db(x.quantization.sqnr) for x in tallies),
            "total_sqnr": min(finite_db(x.total.sqnr) for x in tallies),
        }
