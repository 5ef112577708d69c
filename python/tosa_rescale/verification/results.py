"""What `verify` finds. SQNR is in dB, and is 200 where there is no difference."""

from dataclasses import asdict, dataclass
from typing import Any

from ..tables import decibels, format_table

NOTABLE_LOSS_DB = 20.0
# Where the error is half as large as the signal. `quantize` stops at the same figure.
RUINED_DB = 6.0


@dataclass(frozen=True)
class Layer:
    """The ops that compute one quantized tensor, or one output, from the ones before it."""

    name: str  # <module path>/<node>
    module: str
    ops: str
    source: str
    dtype: str
    saturation: float  # The share of values that the quantized program clips.
    own_sqnr: float | None  # At the model's outputs, if only this layer were quantized.
    quantization_sqnr: float | None  # Quantized program against float model, up to here.
    lowering_sqnr: float | None  # Integer graph against quantized program, up to here.
    error_steps: float  # The integer layer's largest error, on the inputs that it really had.
    allowed_steps: float

    @property
    def passed(self) -> bool:
        return self.error_steps <= self.allowed_steps

    @property
    def use_of_tolerance(self) -> float:
        return self.error_steps / (self.allowed_steps or 0.5)


@dataclass(frozen=True)
class Output:
    """One output of the graph as `compile` builds it, with no inner tensor exposed."""

    name: str
    lowering_sqnr: float | None
    explained: bool  # Whether rounding in the layers accounts for what lowering lost.
    # The rest need the float model. Each SQNR is that of the worst part of the worst sample.
    quantization_sqnr: float | None = None
    total_sqnr: float | None = None  # Integer graph against float model.
    worst_place: str | None = None  # Where that is.
    agreement: float | None = None  # For integers and booleans: the share that are the same.


@dataclass(frozen=True)
class Verification:
    target: str
    samples: int
    min_sqnr: float | None
    layers: tuple[Layer, ...]
    outputs: tuple[Output, ...]

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def first_failing_layer(self) -> Layer | None:
        """Where lowering first goes past the tolerance."""
        return next((layer for layer in self.layers if not layer.passed), None)

    @property
    def worst_lowered_layer(self) -> Layer:
        return max(self.layers, key=lambda layer: (not layer.passed, layer.use_of_tolerance))

    @property
    def first_lossy_layer(self) -> Layer | None:
        """Where the quantized program first falls under `min_sqnr` (or 20 dB) of the float one.

        That matters only if an output ends under it too. A layer whose successor is over it again
        was clipped on purpose, and does not count.
        """
        if not any(_is_under(output.quantization_sqnr, self._floor) for output in self.outputs):
            return None
        measured = [layer for layer in self.layers if layer.quantization_sqnr is not None]
        for pair in zip(measured, measured[1:] + measured[-1:], strict=True):
            if all(_is_under(layer.quantization_sqnr, self._floor) for layer in pair):
                return pair[0]
        return None

    @property
    def worst_quantized_layer(self) -> Layer | None:
        measured = [layer for layer in self.layers if layer.own_sqnr is not None]
        return min(measured, key=lambda layer: layer.own_sqnr or 0.0, default=None)

    @property
    def failures(self) -> list[str]:
        failures = []
        if first := self.first_failing_layer:
            count = sum(not layer.passed for layer in self.layers)
            failures.append(
                f"lowering is past the tolerance in {count} layer(s), first in {first.name}"
            )
        for output in self.outputs:
            if not output.explained:
                failures.append(f"output {output.name} differs by more than its layers explain")
            if _is_under(output.total_sqnr, self._required):
                failures.append(
                    f"output {output.worst_place or output.name} is {decibels(output.total_sqnr)}"
                    f" dB from the float model, under the required {self._required:g}"
                )
        return failures

    @property
    def findings(self) -> list[str]:
        """The verdict on lowering and on quantization, a sentence each."""
        worst = self.worst_lowered_layer
        findings = [
            f"Lowering: the worst layer is {worst.name}, off by {worst.error_steps:.2f} steps"
            f" where {worst.allowed_steps:.2f} are allowed."
        ]
        if lossiest := self.worst_quantized_layer:
            findings.append(
                f"Quantization: the worst layer is {lossiest.name}, which alone limits the"
                f" outputs to {decibels(lossiest.own_sqnr)} dB;"
                f" {lossiest.saturation:.1%} of its values saturate."
            )
        findings += [
            f"Output {x.name} equals the float model's in {x.agreement:.1%} of its values."
            for x in self.outputs
            if x.agreement is not None
        ]
        if first := self.first_lossy_layer:
            findings.append(
                f"Quantization: the SQNR against the float model falls under {self._floor:g} dB"
                f" at {first.name}."
            )
        return findings

    @property
    def verdict(self) -> str:
        """What failed, or else what passed and what was not judged."""
        if failures := self.failures:
            return "\n".join(f"FAILED: {failure}." for failure in failures)
        totals = [x.total_sqnr for x in self.outputs if x.total_sqnr is not None]
        accuracy = "Accuracy was not judged: no output was compared with a float model's values."
        if totals:
            accuracy = (
                f"Each part of each output reaches the required {self._required:g} dB against the"
                f" float model; the worst has {decibels(min(totals))}."
            )
        return (
            f"Passed on {self.samples} sample(s), for target {self.target}: the integer graph"
            f" computes what the quantized model does.\n{accuracy}"
        )

    @property
    def _required(self) -> float:
        return RUINED_DB if self.min_sqnr is None else self.min_sqnr

    @property
    def _floor(self) -> float:
        return NOTABLE_LOSS_DB if self.min_sqnr is None else self.min_sqnr

    def to_json(self) -> dict[str, Any]:
        def name(layer: Layer | None) -> str | None:
            return layer.name if layer else None

        return {
            "passed": self.passed,
            "failures": self.failures,
            "verdict": self.verdict,
            "target": self.target,
            "samples": self.samples,
            "lowering": {
                "first": name(self.first_failing_layer),
                "worst": name(self.worst_lowered_layer),
            },
            "quantization": {
                "first": name(self.first_lossy_layer),
                "worst": name(self.worst_quantized_layer),
            },
            "outputs": [asdict(output) for output in self.outputs],
            "layers": [{**asdict(layer), "passed": layer.passed} for layer in self.layers],
        }

    def __str__(self) -> str:
        layers = format_table(
            ["layer", "type", "saturated", "own dB", "quantization dB", "lowering dB", "steps", ""],
            [
                [
                    layer.name,
                    layer.dtype,
                    f"{layer.saturation:.2%}",
                    *map(decibels, (layer.own_sqnr, layer.quantization_sqnr, layer.lowering_sqnr)),
                    f"{layer.error_steps:.2f}",
                    "" if layer.passed else "FAILED",
                ]
                for layer in self.layers
            ],
        )
        outputs = format_table(
            ["output", "quantization dB", "lowering dB", "total dB"],
            [
                [x.name, *map(decibels, (x.quantization_sqnr, x.lowering_sqnr, x.total_sqnr))]
                for x in self.outputs
            ],
        )
        return "\n".join([layers, "", outputs, "", *self.findings, self.verdict])


def _is_under(sqnr: float | None, floor: float) -> bool:
    return sqnr is not None and sqnr < floor
