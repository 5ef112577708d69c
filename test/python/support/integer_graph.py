"""Writes integer TOSA as text, and reads back the intervals that the checker proves for it."""

import ast
import itertools
import re
from dataclasses import dataclass

import numpy as np

import tosa_rescale

from .graph import declared, names_of, types_of


def limits(bits):
    return (0, 1) if bits == 1 else (-(1 << bits - 1), (1 << bits - 1) - 1)


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    bits: int | None  # None for a shape operand.

    @property
    def type(self):
        if self.bits is None:
            return f"!tosa.shape<{self.shape[0]}>"
        return f"tensor<{''.join(f'{length}x' for length in self.shape)}i{self.bits}>"


def _attribute(value):
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return f"array<i64: {', '.join(map(str, value))}>"
    return f"{value} : i32" if isinstance(value, int) else value


class Block:
    """A function's body or a region. Each op is tagged with the name of its first result."""

    def __init__(self, counter=None):
        self.counter = counter or itertools.count()
        self.arguments = []
        self.lines = []

    def _new(self, shape, bits):
        return Value(f"%v{next(self.counter)}", tuple(map(int, shape)), bits)

    def argument(self, shape, bits):
        self.arguments.append(self._new(shape, bits))
        return self.arguments[-1]

    def _emit(self, name, operands, results, attributes, regions=""):
        attributes = {**attributes, "tag": f'"{results[0].name}"'}
        text = ", ".join(f"{key} = {_attribute(value)}" for key, value in attributes.items())
        self.lines.append(
            f'{names_of(results)} = "tosa.{name}"({names_of(operands)}) {regions} {{{text}}}'
            f' : ({types_of(operands)}) -> ({types_of(results)}) loc("{results[0].name[1:]}")'
        )
        return results

    def op(self, name, *operands, shape=None, bits=None, **attributes):
        """The result has the first operand's width and the operands' broadcast by default."""
        if shape is None:
            shape = np.broadcast_shapes(*(x.shape for x in operands if x.shape != (1,))) or (
                operands[0].shape
            )
        result = self._new(shape, bits or operands[0].bits)
        return self._emit(name, operands, [result], attributes)[0]

    def const(self, values, bits):
        values = np.atleast_1d(values)
        result = self._new(values.shape, bits)
        return self._emit(
            "const", [], [result], {"values": f"dense<{values.tolist()}> : {result.type}"}
        )[0]

    def shape(self, values):
        result = self._new([len(values)], None)
        values = f"dense<{list(map(int, values))}> : tensor<{len(values)}xindex>"
        return self._emit("const_shape", [], [result], {"values": values})[0]

    def like(self, x, value):
        return self.const(np.full([1] * len(x.shape), value), x.bits)

    def bounded(self, x, low, high):
        return self.op("minimum", self.op("maximum", x, self.like(x, low)), self.like(x, high))

    def reshape(self, x, shape):
        return self.op("reshape", x, self.shape(shape), shape=shape)

    def rescale(self, x, multiplier, shift, bits, zeros=(0, 0), **attributes):
        attributes = {
            "scale32": x.bits != 48,
            "per_channel": np.size(shift) > 1,
            "input_unsigned": False,
            "output_unsigned": False,
            **attributes,
        }
        mode = attributes.pop("rounding", "SINGLE_ROUND")
        return self.op(
            "rescale",
            x,
            self.const(multiplier, 32 if attributes["scale32"] else 16),
            self.const(shift, 8),
            self.const(zeros[0], x.bits),
            self.const(zeros[1], bits),
            shape=x.shape,
            bits=bits,
            rounding_mode=f"#tosa.rounding_mode<{mode}>",
            **attributes,
        )

    def _region(self, operands, build):
        block = Block(self.counter)
        results = build(block, *(block.argument(x.shape, x.bits) for x in operands))
        results = [block.op("identity", x) if x in block.arguments else x for x in results]
        return block.text("^entry({}):", "tosa.yield", results), results

    def _with_regions(self, name, operands, arguments, first, second):
        (one, _), (two, results) = (self._region(arguments, build) for build in (first, second))
        results = [self._new(x.shape, x.bits) for x in results]
        return self._emit(name, operands, results, {}, f"({{\n{one}\n}}, {{\n{two}\n}})")

    def branch(self, condition, operands, on_true, on_false):
        return self._with_regions("cond_if", [condition, *operands], operands, on_true, on_false)

    def loop(self, operands, condition, body):
        return self._with_regions("while_loop", operands, operands, condition, body)

    def repeat(self, trips, operands, body):
        """`body` maps the carried values to their next ones, `trips` times."""

        def step(block, count, limit, *carried):
            return [block.op("add", count, block.like(count, 1)), limit, *body(block, *carried)]

        def test(block, count, limit, *_):
            return [block.op("greater", limit, count, bits=1)]

        return self.loop([self.like(trips, 0), trips, *operands], test, step)[2:]

    def text(self, header, terminator, results):
        end = f'"{terminator}"({names_of(results)}) : ({types_of(results)}) -> ()'
        return "\n".join([header.replace("{}", declared(self.arguments)), *self.lines, end])

    def module(self, results):
        body = self.text(
            f"func.func @main({{}}) -> ({types_of(results)}) {{", "func.return", results
        )
        return body + "\n}\n"


def is_proven(text):
    try:
        tosa_rescale.run_pipeline(text, "verify-rescales")
    except tosa_rescale.Error as error:
        assert re.search(r"' op may |level 8K", str(error)), f"the graph is malformed: {error}"
        return False
    return True


def proven_bounds(text, values):
    """For each value, its elements' least and greatest codes, as two arrays of its shape."""
    annotated = tosa_rescale.run_pipeline(text, "verify-rescales{annotate}")
    lines = {tag: line for line, tag in re.findall(r'(?m)^(.*tag = "(%\w+)")', annotated)}
    for value in values:
        line = lines[value.name]
        found = re.search(r"range_by_channel = (\[.*?\]\]), range_stride = (\d+)", line)
        if found:
            channels, stride = np.array(ast.literal_eval(found[1])), int(found[2])
        else:
            channels, stride = (
                np.array([ast.literal_eval(re.search(r"range = (.*?])", line)[1])]),
                1,
            )
        positions = np.arange(np.prod(value.shape, dtype=int)).reshape(value.shape)
        yield np.moveaxis(channels[positions // stride % len(channels)], -1, 0)
