"""Statistics that add up over samples."""

from dataclasses import dataclass, field

import numpy as np
import torch

from ..ports import Array, Port
from ..pytorch.accuracy import Noise
from ..tables import IDENTICAL_DB
from .results import Layer, Output
from .simulation import Description

# A 16-bit function may be off by 1% of its value, which is two of these at the tensor's peak.
_FUNCTION_UNITS_PER_PEAK = 200
_FLOAT32_UNITS_PER_PEAK = 2**16  # Finer than this, PyTorch's own rounding would show.
_ON_A_CODE = 2**-6  # Of a step: a few roundings of a 16-bit code to float32.


def finite_db(sqnr: float) -> float:
    return min(max(sqnr, -IDENTICAL_DB), IDENTICAL_DB)


def _figure(noise: Noise) -> float | None:
    return finite_db(noise.sqnr) if noise.count else None


def _add(noise: Noise, expected: Array, actual: Array) -> None:
    noise.add(*(torch.from_numpy(np.array(x, np.float64)) for x in (expected, actual)))


@dataclass
class Tally:
    """What is known of one tensor."""

    port: Port
    is_arithmetic: bool = False
    total: Noise = field(default_factory=Noise)
    quantization: Noise = field(default_factory=Noise)
    lowering: Noise = field(default_factory=Noise)
    saturated: int = 0
    is_rounded: bool = False  # Not so after a transpose, say, which only moves codes.
    peak_steps: float = 0.0
    error_steps: float = 0.0
    hidden_steps: float = 0.0  # How far the rounding inside a branch or loop can move it.

    def real(self, values: Array) -> Array:
        """A program may return codes in place of real values."""
        return values if values.dtype.kind == "f" else self.port.dequantize(values)

    def add_values(self, codes: Array, quantized: Array, original: Array | None) -> None:
        integer = self.port.dequantize(codes)
        _add(self.lowering, quantized, integer)
        if original is not None:
            _add(self.quantization, original, quantized)
            _add(self.total, original, integer)

    def add_rounding(self, real: Array) -> None:
        steps, clipped = self.port.unrounded(real), self._clipped(real)
        self.saturated += int((np.abs(steps - clipped) > 0.5).sum())
        self.is_rounded |= _largest(steps - np.rint(clipped)) > _ON_A_CODE

    def add_error(self, codes: Array, real: Array, dithered: Array) -> None:
        """`real` is PyTorch's result for the layer, on the inputs from which `codes` came."""
        exact, zero = self._clipped(real), self._clipped(np.zeros(real.shape))
        self.error_steps = max(self.error_steps, _largest(codes - exact))
        self.hidden_steps = max(self.hidden_steps, _largest(self._clipped(dithered) - exact))
        self.peak_steps = max(self.peak_steps, _largest(exact - zero))

    def allowed_steps(self, tolerance: float) -> float:
        if self.port.scale is None:
            unit = 0.0
        elif self.port.dtype.itemsize == 1:
            unit = 1.0
        else:
            units = _FLOAT32_UNITS_PER_PEAK if self.is_arithmetic else _FUNCTION_UNITS_PER_PEAK
            unit = max(1.0, self.peak_steps / units)
        return tolerance * unit + 2 * self.hidden_steps

    def result(self, layer: Description, own_sqnr: float | None, tolerance: float) -> Layer:
        return Layer(
            name=layer.name,
            module=layer.module,
            ops=layer.ops,
            source=layer.source,
            dtype=self.port.dtype.name,
            saturation=self.saturated / max(self.lowering.count, 1),
            own_sqnr=None if own_sqnr is None else finite_db(own_sqnr),
            quantization_sqnr=_figure(self.quantization),
            lowering_sqnr=_figure(self.lowering),
            error_steps=self.error_steps,
            allowed_steps=self.allowed_steps(tolerance),
        )

    def _clipped(self, real: Array) -> Array:
        codes = self.port.unrounded(self.real(real))
        return np.asarray(np.clip(codes, self.port.min, self.port.max))


@dataclass
class OutputTally:
    """One output. Exposing inner tensors stops some fusions, so both builds are compared."""

    layer: Tally
    shipped_steps: Noise = field(default_factory=Noise)
    tapped_steps: Noise = field(default_factory=Noise)
    dithered_steps: Noise = field(default_factory=Noise)

    def add(self, shipped: Array, tapped: Array, quantized: Array, dithered: Array) -> None:
        port = self.layer.port
        quantized = self.layer.real(quantized)
        self.layer.add_values(shipped, quantized, None)
        expected = port.unrounded(quantized)
        _add(self.shipped_steps, expected, shipped)
        _add(self.tapped_steps, expected, tapped)
        _add(self.dithered_steps, expected, port.unrounded(self.layer.real(dithered)))

    def result(self, tolerance: float) -> Output:
        rounding = 2 * (self.tapped_steps.rms + self.dithered_steps.rms)
        limit = self.layer.allowed_steps(tolerance) + rounding
        return Output(
            name=self.layer.port.name,
            lowering_sqnr=_figure(self.layer.lowering),
            # One tie can move an index or a boolean by any amount.
            explained=self.layer.port.scale is None or self.shipped_steps.rms <= limit,
        )


def _largest(differences: Array) -> float:
    """Where PyTorch computes NaN, no code is right or wrong."""
    return float(np.abs(np.nan_to_num(differences)).max(initial=0.0))
