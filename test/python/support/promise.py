"""The numeric promise: how far a quantize may land from the real value, given what feeds it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .intervals import COMPARISONS, CONVOLUTIONS

CORRECTLY_ROUNDED = 0.5001
ARITHMETIC_8_BIT = 0.51
ARITHMETIC_16_BIT = 0.6
FUNCTION_16_BIT = 1.5
FUNCTION_16_BIT_SHARE = 0.01
APPROXIMATE_8_BIT = 2.0
# The promise is 1% of full scale, for the worst case. This is a tenth of that.
NORMALIZATION_16_BIT = 32.0


def _tosa(names):
    return {f"tosa.{name}" for name in names.split()}


FUNCTIONS = _tosa("ceil cos erf exp floor log pow reciprocal rsqrt sigmoid sin tanh")
ELEMENTWISE = (
    FUNCTIONS
    | COMPARISONS
    | _tosa("abs add cast clamp identity maximum minimum mul negate reshape select sub transpose")
    | _tosa("logical_and logical_not logical_or logical_xor")
)


@dataclass(frozen=True)
class FloatPath:
    """What lies between a float value and the dequantizes that it depends on."""

    sources: frozenset = frozenset()
    """The quantized values. A constant has none."""
    has_function: bool = False
    has_sum: bool = False
    elementwise: bool = True
    table_of: frozenset = frozenset()
    """The sources as seen through earlier elementwise paths and their quantizes."""
    table_has_function: bool = False
    uniform: bool = True
    """Every element goes through the same function, so that one table could hold it."""
    composite: bool = False
    """One function feeds another that no table can join it with, as in a softmax."""
    rejoins: bool = False
    """Two elementwise paths from one tensor meet, as in hardswish: a function of it too."""
    mixed: bool = False
    """A function's result has since met another tensor in arithmetic."""

    @staticmethod
    def merge(paths):
        return FloatPath(
            frozenset().union(*(s.sources for s in paths)),
            any(s.has_function for s in paths),
            any(s.has_sum for s in paths),
            all(s.elementwise for s in paths),
            frozenset().union(*(s.table_of for s in paths)),
            any(s.table_has_function for s in paths),
            all(s.uniform for s in paths),
            any(s.composite for s in paths),
            any(s.rejoins for s in paths),
            any(s.mixed for s in paths),
        )

    @staticmethod
    def after(op, operands):
        path = FloatPath.merge(operands)
        if not path.sources:
            return replace(path, uniform=math.prod(op.results[0].shape) == 1)
        if op.name in FUNCTIONS:
            composite = path.composite or (path.has_function and not path.uniform)
            path = replace(path, has_function=True, table_has_function=True)
            return replace(path, composite=composite, mixed=False)
        variables = {value for value, s in zip(op.operands, operands, strict=True) if s.sources}
        if len(variables) > 1 and len(path.sources) == 1 and path.elementwise:
            path = replace(path, table_has_function=True, rejoins=True)
        if op.name in ("tosa.reshape", "tosa.transpose"):
            return replace(path, uniform=False)
        if op.name in _tosa("add sub mul") and path.has_function:
            others = {s.sources for s in operands if s.sources}
            path = replace(path, mixed=path.mixed or len(others) > 1)
        if op.name in CONVOLUTIONS | _tosa("matmul avg_pool2d reduce_sum"):
            path = replace(path, has_sum=True)
        return path if op.name in ELEMENTWISE else replace(path, elementwise=False)

    def quantized(self, value):
        """The path that starts at `value`, the quantized end of this one."""
        if not self.sources:
            return self
        start = FloatPath.starting_at(value)
        if self.elementwise and len(self.table_of) == 1:
            return replace(
                start, table_of=self.table_of, table_has_function=self.table_has_function
            )
        return start

    @staticmethod
    def starting_at(value):
        only = frozenset([value])
        uniform = getattr(value.element, "axis", None) is None
        return FloatPath(only, table_of=only, uniform=uniform)

    def tolerance(self, quant, steps):
        """The steps by which a quantize of this path may miss the real values `steps`."""
        wide_result = quant.bits > 8
        size = abs(steps - quant.broadcast(np.ndim(steps))[1])
        if not self.sources:
            # A front end may divide a constant by its scale in float32.
            return np.maximum(CORRECTLY_ROUNDED, size * 2.0**-22)
        if self.composite or (self.has_function and self.has_sum):
            if wide_result:
                return np.maximum(NORMALIZATION_16_BIT, FUNCTION_16_BIT_SHARE * size)
            return APPROXIMATE_8_BIT
        one_table = self.elementwise and len(self.table_of) == 1 and self.table_has_function
        if self.has_function or one_table or self.rejoins:
            inputs = self.sources | self.table_of if one_table else self.sources
            of_bytes = all(_bits(value) <= 8 for value in inputs)
            tabular = self.elementwise and self.uniform and quant.axis is None
            if self.has_function and tabular and len(self.sources) == 1 and of_bytes:
                return CORRECTLY_ROUNDED
            if not wide_result and not of_bytes:
                return ARITHMETIC_8_BIT if tabular and len(self.sources) == 1 else APPROXIMATE_8_BIT
            if wide_result and self.mixed:
                return FUNCTION_16_BIT
            if wide_result and (self.has_function or not of_bytes):
                return np.maximum(FUNCTION_16_BIT, FUNCTION_16_BIT_SHARE * size)
        return ARITHMETIC_16_BIT if wide_result else ARITHMETIC_8_BIT


def _bits(value):
    return getattr(value.element, "bits", 1)
