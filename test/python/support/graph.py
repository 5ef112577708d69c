"""A compact builder of QDQ TOSA text.

    g = Graph()
    x, y = g.input(i8(0.1, -3), (4, 8)), g.input(i16(0.002), (4, 1))
    g.output((x + y).q("i8") * 0.5, i8(0.07, 5))

Each tensor carries sample values. They give it its shape, and a quantization given as just a
storage type is calibrated on them. Expected results never come from here, but from the text.
"""

import numpy as np

from .ops import OPS, convert
from .quantization import Quant, calibrate

_DTYPES = {"f32": "<f4", "i8": "i1", "i16": "<i2", "i32": "<i4", "i64": "<i8"}
_ZERO_POINTS = {"avg_pool2d", "matmul", "negate", "conv3d"}
_ZERO_POINTS |= {"conv2d", "depthwise_conv2d", "transpose_conv2d"}
_BOOLEAN = {"equal", "greater", "greater_equal"}
_SAME_RANK = {"add", "sub", "mul", "maximum", "minimum", "pow", "select"} | _BOOLEAN


class Tensor:
    def __init__(self, graph, name, element, value, type_=None):
        self.graph, self.name, self.element = graph, name, element
        self.value = np.asarray(value)
        self.shape = self.value.shape
        self.type = type_ or f"tensor<{''.join(f'{size}x' for size in self.shape)}{element}>"

    def op(self, name, *others, **attributes):
        return self.graph.op(name, self, *others, **attributes)

    def quantize(self, quant):
        quant = quant if isinstance(quant, Quant) else calibrate(self.value, quant)
        with np.errstate(all="ignore"):
            return self.graph.emit("quant.qcast", [self], quant, quant.quantize(self.value))

    def dequantize(self):
        return self.graph.emit("quant.dcast", [self], "f32", self.element.dequantize(self.value))

    def q(self, quant):
        """A quantize and its dequantize; nothing for None."""
        return self if quant is None else self.quantize(quant).dequantize()

    def cast(self, element):
        return self.graph.emit("tosa.cast", [self], element, convert(self.value, element))

    def reshape(self, *shape):
        return self.op("reshape", self.graph.shape(self.value.reshape(shape).shape))

    def transpose(self, *perms):
        return self.op("transpose", perms=perms)

    def slice(self, start, size):
        return self.op("slice", self.graph.shape(start), self.graph.shape(size))

    def tile(self, *multiples):
        return self.op("tile", self.graph.shape(multiples))

    def pad(self, padding, fill=0.0):
        return self.op("pad", self.graph.shape(padding), self.graph.const([fill]))

    def clamp(self, low, high):
        return self.op("clamp", min_val=float(np.float32(low)), max_val=float(np.float32(high)))

    def relu(self):
        return self.clamp(0, np.finfo(np.float32).max)

    def sum(self, *axes):
        return self.op("reduce_sum", axis=axes[0]).sum(*axes[1:]) if axes else self

    def mean(self, *axes):
        return self.sum(*axes) * (1 / np.prod([self.shape[axis] for axis in axes]))

    def __add__(self, other):
        return self.op("add", other)

    def __sub__(self, other):
        return self.op("sub", other)

    def __rsub__(self, other):
        return self.graph.op("sub", other, self)

    def __mul__(self, other):
        return self.op("mul", other)

    def __truediv__(self, other):
        return self * other.op("reciprocal")

    def __neg__(self):
        return self.op("negate")

    def __gt__(self, other):
        return self.op("greater", other)

    def __lt__(self, other):
        return self.graph.op("greater", other, self)


class Graph:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.arguments, self.results, self.lines = [], [], []
        self.inputs = []
        """The sample codes of each argument."""
        self._names = 0

    def codes(self, quant, shape):
        """Random codes, one in eight of them an extreme or zero."""
        first, last = quant.range
        codes = self.rng.integers(first, last + 1, shape)
        zero = np.clip(quant.broadcast(len(shape))[1], first, last)
        draw = self.rng.integers(24, size=shape)
        return np.select([draw == 0, draw == 1, draw == 2], [first, last, zero], codes)

    def argument(self, element, values):
        """An argument of any element type, with no cast after it."""
        tensor = self.tensor(element, convert(values, element))
        dtype = getattr(element, "dtype", None) or _DTYPES.get(element, bool)
        self.arguments.append(tensor)
        self.inputs.append(tensor.value.astype(dtype))
        return tensor

    def input(self, quant, data):
        """A dequantized argument. `data` is its codes, or a tuple: the shape of random ones."""
        return self.argument(quant, self._codes_from(quant, data)).dequantize()

    def output(self, tensor, quant=None):
        self.results.append(tensor if quant is None else tensor.quantize(quant))
        return self.results[-1]

    def const(self, values, element="f32"):
        array = np.asarray(values).astype(_DTYPES.get(element, bool))
        data = str(array.tolist()).lower() if element == "i1" else f'"0x{array.tobytes().hex()}"'
        result = self.tensor(element, convert(array, element))
        self.statement("tosa.const", [], [result], f"values = dense<{data}> : {result.type}")
        return result

    def weight(self, quant, data):
        """A dequantized constant. `data` is as for `input`."""
        codes = self._codes_from(quant, data)
        stored = self.const(codes, f"i{quant.bits}")
        return self.emit("quant.scast", [stored], quant, codes).dequantize()

    def shape(self, sizes):
        sizes = [int(size) for size in sizes]
        result = self.tensor("index", np.array(sizes, int), f"!tosa.shape<{len(sizes)}>")
        values = f"values = dense<{sizes or ''}> : tensor<{len(sizes)}xindex>"
        self.statement("tosa.const_shape", [], [result], values)
        return result

    def op(self, name, *operands, **attributes):
        """A TOSA op. Numbers become constants; zero points and shifts are filled in."""
        tensors = [operand for operand in operands if isinstance(operand, Tensor)]
        like = tensors[-1 if name == "select" else 0]
        element = "f32" if name == "select" and len(tensors) == 1 else like.element
        rank = len(like.shape) if name in _SAME_RANK else 0
        operands = [
            x if isinstance(x, Tensor) else self.const(np.array(x, ndmin=rank), element)
            for x in operands
        ]
        if name in _ZERO_POINTS:
            operands += [self.const([0], element)] * 2
        elif name == "mul":
            operands.append(self.const([0], "i8"))
        element = "i1" if name in _BOOLEAN else "i32" if name == "argmax" else element
        with np.errstate(all="ignore"):
            value = OPS[f"tosa.{name}"](*(x.value for x in operands), **attributes)
        printed = [f"{key} = {_attribute(key, item)}" for key, item in attributes.items()]
        if "conv" in name or name == "avg_pool2d":
            printed.append("acc_type = f32")
        return self.emit(f"tosa.{name}", operands, element, value, ", ".join(printed))

    def tensor(self, element, value, type_=None):
        self._names += 1
        return Tensor(self, f"%v{self._names}", element, value, type_)

    def emit(self, name, operands, element, value, properties="", type_=None):
        result = self.tensor(element, value, type_)
        self.statement(name, operands, [result], properties)
        return result

    def statement(self, name, operands, results, properties="", regions=()):
        self.lines.append(
            (f"{names_of(results)} = " if results else "")
            + f'"{name}"({names_of(operands)})'
            + (f" <{{{properties}}}>" if properties else "")
            + (f" ({', '.join(regions)})" if regions else "")
            + f" : ({types_of(operands)}) -> ({types_of(results)})"
        )

    def region(self, arguments, build):
        """The text of a region whose ops `build(*arguments)` adds, and what it returned."""
        outer, self.lines = self.lines, []
        returned = build(*arguments)
        lines, self.lines = self.lines, outer
        return "\n".join([f"{{\n^bb0({declared(arguments)}):", *lines, "}"]), returned

    @property
    def text(self):
        head = f"func.func @main({declared(self.arguments)}) -> ({types_of(self.results)}) {{"
        tail = f"return {names_of(self.results)} : {types_of(self.results)}"
        return "\n  ".join([head, *self.lines, tail]) + "\n}\n"

    def _codes_from(self, quant, data):
        return self.codes(quant, data) if isinstance(data, tuple) else np.asarray(data)


def _attribute(name, value):
    if name == "mode":
        return f"#tosa.resize_mode<{value}>"
    if isinstance(value, float):
        return f"0x{np.float32(value).view(np.uint32):08X} : f32"
    if isinstance(value, tuple | list):
        return f"array<{'i32' if name == 'perms' else 'i64'}: {', '.join(map(str, value))}>"
    return f"{value} : i32"


def names_of(tensors):
    return ", ".join(tensor.name for tensor in tensors)


def types_of(tensors):
    return ", ".join(tensor.type for tensor in tensors)


def declared(tensors):
    return ", ".join(f"{tensor.name}: {tensor.type}" for tensor in tensors)
