"""The lowest and highest code that the numeric promise allows in each result.

A quantize near a tie may fall either way, and what follows it may magnify that. So this oracle
carries intervals. They stay a single code until an inner quantize leaves a choice.
"""

from dataclasses import dataclass, replace

import numpy as np

from . import intervals
from .oracle import Oracle
from .promise import FloatPath


@dataclass(frozen=True)
class Bounds:
    low: np.ndarray
    high: np.ndarray
    path: FloatPath


class BoundsOracle(Oracle):
    """`observed` maps results of quantizes to the codes that the compiled graph gave them.

    The oracle goes on from those codes, so that each op is judged on its own actual inputs.
    """

    def __init__(self, observed=None):
        super().__init__()
        self.observed = observed or {}
        self.allowed = {}

    def bounds(self, value):
        return self.allowed.get(value, self.values[value])

    def execute(self, op, operands):
        if not op.regions:
            return super().execute(op, operands)
        return _joined(op.results, super().execute(op, _joined(op.operands, operands)))

    def exactly(self, array, value):
        return Bounds(array, array, FloatPath.starting_at(value))

    def cases(self, scalar):
        return sorted({scalar.low.item(), scalar.high.item()})

    def either(self, outcomes):
        return [
            Bounds(
                np.min([choice.low for choice in choices], axis=0),
                np.max([choice.high for choice in choices], axis=0),
                FloatPath.merge([choice.path for choice in choices]),
            )
            for choices in zip(*outcomes, strict=True)
        ]

    def quantize(self, op, real):
        (result,) = op.results
        quant = result.element
        low, high = quant.steps(real.low), quant.steps(real.high)
        self.unrounded[result] = low, high
        first, last = quant.range
        # Where the real result is not a number, any code will do.
        undefined = np.isnan(low) | np.isnan(high)
        low = np.where(undefined, first, np.ceil(low - real.path.tolerance(quant, low)))
        high = np.where(undefined, last, np.floor(high + real.path.tolerance(quant, high)))
        low, high = (np.clip(end, first, last).astype(np.int64) for end in (low, high))
        allowed = self.allowed[result] = Bounds(low, high, real.path.quantized(result))
        if result not in self.observed:
            return allowed
        codes = self.observed[result].astype(np.int64)
        return Bounds(codes, codes, allowed.path)

    def dequantize(self, op, codes):
        quant = op.operands[0].element
        return Bounds(quant.dequantize(codes.low), quant.dequantize(codes.high), codes.path)

    def compute(self, op, operands):
        if op.name == "tosa.mul" and operands[0].path.has_sum:
            operands = [operands[0], _or_exact_reciprocal(operands[1]), *operands[2:]]
        low, high = intervals.apply(op, [x.low for x in operands], [x.high for x in operands])
        path = FloatPath.after(op, [x.path for x in operands])
        if op.name == "quant.scast":
            path = path.quantized(op.results[0])
        return Bounds(np.asarray(low), np.asarray(high), path)


def _joined(values, bounds):
    """A float that crosses a region's edge has no one quantization that a table could index."""
    return [
        replace(b, path=replace(b.path, uniform=False)) if value.is_float else b
        for value, b in zip(values, bounds, strict=True)
    ]


def _or_exact_reciprocal(factor):
    """A mean is a sum times 1/n in float32. That may be read as it stands, or as 1/n itself."""
    if factor.path.sources or factor.low.size != 1 or not 0 < factor.low.item() < 1:
        return factor
    exact = 1 / np.rint(1 / factor.low)
    if np.float32(exact.item()) != factor.low.item():
        return factor
    return Bounds(np.minimum(factor.low, exact), np.maximum(factor.high, exact), factor.path)
