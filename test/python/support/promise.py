"""The numeric promise: how far a quantize may land from the real value, given what feeds it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .intervals import COMPARISONS, CONVOLUTIONS

CORRECTLY_ROUNDED = 0.5001
ARITHMETIC_8_BIT = 0.51
ARITHMETIC_16_BIT = 0.6
LONG_SUM_16_BIT = 1.0
FUNCTION_16_BIT = 1.5
FUNCTION_16_BIT_SHARE = 0.01
NORMALIZATION_8_BIT = 2.0
# The promise gives no figure here. This is an eighth of an 8-bit step over the same range.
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
class Stretch:
    """What lies between a float value and the dequantizes that it depends on."""

    sources: frozenset = frozenset()
    """The quantized values. A constant has none."""
    has_function: bool = False
    has_sum: bool = False
    elementwise: bool = True
    bits: float = 0
    """The magnitude of the value, were it computed on the codes with no bit shed."""
    table_of: frozenset = frozenset()
    """The sources as seen through earlier elementwise stretches and their quantizes."""
    table_has_function: bool = False
    uniform: bool = True
    """Every element goes through the same function, so that one table could hold it."""
    composite: bool = False
    """One function feeds another that no table can join it with, as in a softmax."""
    rejoins: bool = False
    """Two elementwise paths from one tensor meet, as in hardswish: a function of it too."""

    @staticmethod
    def merge(stretches):
        return Stretch(
            frozenset().union(*(s.sources for s in stretches)),
            any(s.has_function for s in stretches),
            any(s.has_sum for s in stretches),
            all(s.elementwise for s in stretches),
            max((s.bits for s in stretches), default=0),
            frozenset().union(*(s.table_of for s in stretches)),
            any(s.table_has_function for s in stretches),
            all(s.uniform for s in stretches),
            any(s.composite for s in stretches),
            any(s.rejoins for s in stretches),
        )

    @staticmethod
    def after(op, operands):
        stretch = Stretch.merge(operands)
        if not stretch.sources:
            return replace(stretch, uniform=math.prod(op.results[0].shape) == 1)
        if op.name in FUNCTIONS:
            composite = stretch.composite or (stretch.has_function and not stretch.uniform)
            return replace(stretch, has_function=True, table_has_function=True, composite=composite)
        variables = {value for value, s in zip(op.operands, operands, strict=True) if s.sources}
        if len(variables) > 1 and len(stretch.sources) == 1 and stretch.elementwise:
            stretch = replace(stretch, table_has_function=True, rejoins=True)
        if op.name in ("tosa.reshape", "tosa.transpose"):
            return replace(stretch, uniform=False)
        if op.name == "tosa.mul":
            return replace(stretch, bits=operands[0].bits + operands[1].bits)
        if op.name == "tosa.reduce_sum":
            terms = op.operands[0].shape[op.attributes["axis"]]
            stretch = replace(stretch, has_sum=True, bits=stretch.bits + math.log2(terms))
        elif op.name in CONVOLUTIONS or op.name in ("tosa.matmul", "tosa.avg_pool2d"):
            stretch = replace(stretch, has_sum=True)
        return stretch if op.name in ELEMENTWISE else replace(stretch, elementwise=False)

    def quantized(self, value):
        """The stretch that starts at `value`, the quantized end of this one."""
        if not self.sources:
            return self
        start = Stretch.starting_at(value)
        if self.elementwise and len(self.table_of) == 1:
            return replace(
                start, table_of=self.table_of, table_has_function=self.table_has_function
            )
        return start

    @staticmethod
    def starting_at(value):
        only = frozenset([value])
        uniform = getattr(value.element, "axis", None) is None
        return Stretch(only, bits=_bits(value) - 1, table_of=only, uniform=uniform)

    def tolerance(self, quant, steps):
        """The steps by which a quantize of this stretch may miss the real values `steps`."""
        wide_result = quant.bits > 8
        size = abs(steps - quant.broadcast(np.ndim(steps))[1])
        if not self.sources:
            # A front end may divide a constant by its scale in float32.
            return np.maximum(CORRECTLY_ROUNDED, size * 2.0**-22)
        if self.composite or (self.has_function and self.has_sum):
            if wide_result:
                return np.maximum(NORMALIZATION_16_BIT, FUNCTION_16_BIT_SHARE * size)
            return NORMALIZATION_8_BIT
        one_table = self.elementwise and len(self.table_of) == 1 and self.table_has_function
        if self.has_function or one_table or self.rejoins:
            inputs = self.sources | self.table_of if one_table else self.sources
            if (wide_result and self.has_function) or any(_bits(value) > 8 for value in inputs):
                return np.maximum(FUNCTION_16_BIT, FUNCTION_16_BIT_SHARE * size)
            tabular = self.elementwise and self.uniform and quant.axis is None
            if self.has_function and tabular and len(self.sources) == 1:
                return CORRECTLY_ROUNDED
        if not wide_result:
            return ARITHMETIC_8_BIT
        return LONG_SUM_16_BIT if self.has_sum and self.bits > 31 else ARITHMETIC_16_BIT


def _bits(value):
    return getattr(value.element, "bits", 1)
