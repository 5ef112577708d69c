"""Evaluates QDQ TOSA as written: real arithmetic, in float64, between its casts."""

from dataclasses import dataclass

import numpy as np

from . import ops
from .program import Block, parse
from .quantization import Quant

MAX_TRIPS = 10_000


@dataclass(frozen=True)
class Result:
    """A result of the function. Where it is not quantized, all three arrays are the same."""

    codes: np.ndarray
    steps: np.ndarray
    """The codes before rounding: saturated, with the zero point added."""
    real: np.ndarray
    """The codes, dequantized."""
    quant: Quant | None


def evaluate(source, *inputs):
    """Runs `source` (text or bytecode) and gives a `Result` for each of its results.

    An integer array holds codes, also for a float argument that the function quantizes. A float
    array holds real values, also for a quantized argument. Ties round to even.
    """
    function = source if isinstance(source, Block) else parse(source)
    oracle = Oracle()
    oracle.call(function, inputs)
    results = []
    for port in result_ports(function):
        codes = oracle.values[port]
        if isinstance(port.element, Quant):
            steps = oracle.unrounded.get(port, codes)
            results.append(Result(codes, steps, port.element.dequantize(codes), port.element))
        else:
            results.append(Result(codes, codes, codes, None))
    return results


def argument_port(function, argument):
    """The value whose integers the compiled graph takes for this argument."""
    for op in function.ops:
        if op.name == "quant.qcast" and op.operands == [argument]:
            return op.results[0]
    return argument


def result_ports(function):
    """The values whose integers the compiled graph returns."""
    sources = {op.results[0]: op.operands[0] for op in function.ops if op.name == "quant.dcast"}
    return [sources.get(result, result) for result in function.results]


class Oracle:
    """The interpreter. Subclasses change what a value is; the control flow stays."""

    def __init__(self):
        self.values = {}
        self.unrounded = {}

    def call(self, function, inputs):
        arguments = []
        for argument, array in zip(function.arguments, map(np.asarray, inputs), strict=True):
            assert array.shape == argument.shape, f"{array.shape} given for {argument.shape}"
            element = argument_port(function, argument).element
            if isinstance(element, Quant) and argument.is_float != (array.dtype.kind == "f"):
                array = element.dequantize(array) if argument.is_float else element.quantize(array)
            arguments.append(self.exactly(ops.convert(array, argument.element), argument))
        with np.errstate(all="ignore"):
            self.run(function, arguments)

    def run(self, block, arguments):
        # A branch that captures its values has no arguments.
        self.values.update(zip(block.arguments, arguments, strict=False))
        for op in block.ops[:-1]:
            operands = [self.values[operand] for operand in op.operands]
            self.values.update(zip(op.results, self.execute(op, operands), strict=True))
        return [self.values[result] for result in block.results]

    def execute(self, op, operands):
        match op.name:
            case "quant.qcast":
                return [self.quantize(op, *operands)]
            case "quant.dcast":
                return [self.dequantize(op, *operands)]
            case "tosa.cond_if" | "scf.if":
                return self.branch(op, operands[0], operands[1:])
            case "tosa.while_loop" | "scf.while":
                return self.loop(op, operands)
            case "scf.for":
                return self.count(op.regions[0], operands[:3], operands[3:])
        return [self.compute(op, operands)]

    def branch(self, op, condition, operands):
        return self.either(
            [self.run(op.regions[0 if taken else 1], operands) for taken in self.cases(condition)]
        )

    def loop(self, op, carried):
        exits = []
        for _ in range(MAX_TRIPS):
            condition, *forwarded = self.run(op.regions[0], carried)
            if op.name == "scf.while":
                carried = forwarded
            if False in self.cases(condition):
                exits.append(carried)
            if True not in self.cases(condition):
                return self.either(exits)
            carried = self.run(op.regions[1], carried)
        raise OverflowError(f"a loop may take more than {MAX_TRIPS} trips")

    def count(self, body, limits, carried):
        for index in range(*(self.cases(limit)[0] for limit in limits)):
            carried = self.run(body, [self.exactly(np.array(index), body.arguments[0]), *carried])
        return carried

    def exactly(self, array, value):
        """The interpreter's form of a known array."""
        return array

    def cases(self, scalar):
        """Each Python value that a one-element tensor may have."""
        return [scalar.item()]

    def either(self, outcomes):
        """Results that stand for any one of these lists of results."""
        (outcome,) = outcomes
        return outcome

    def quantize(self, op, real):
        (result,) = op.results
        self.unrounded[result] = result.element.steps(real)
        return result.element.quantize(real)

    def dequantize(self, op, codes):
        return op.operands[0].element.dequantize(codes)

    def compute(self, op, operands):
        return ops.apply(op, operands)
