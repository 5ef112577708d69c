"""Writes small integer TOSA graphs by hand, to price forms that the compiler might not choose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    bits: int

    @property
    def type(self) -> str:
        if not self.bits:
            return f"!tosa.shape<{self.shape[0]}>"
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}i{self.bits}>"


def _array(name: str, bits: int, values: Sequence[int]) -> str:
    return f"{name} = array<i{bits}: {', '.join(map(str, values))}>"


class Graph:
    def __init__(self) -> None:
        self._inputs: list[Tensor] = []
        self._lines: list[str] = []

    def text(self, result: Tensor) -> str:
        inputs = ", ".join(f"{x.name}: {x.type}" for x in self._inputs)
        body = "\n".join([*self._lines, f"return {result.name} : {result.type}"])
        return f"func.func @main({inputs}) -> {result.type} {{\n{body}\n}}"

    def input(self, shape: Sequence[int], bits: int = 8) -> Tensor:
        self._inputs.append(Tensor(f"%in{len(self._inputs)}", tuple(shape), bits))
        return self._inputs[-1]

    def op(
        self, name: str, operands: list[Tensor], shape: Sequence[int], bits: int, *properties: str
    ) -> Tensor:
        result = Tensor(f"%{len(self._lines)}", tuple(shape), bits)
        self._lines.append(
            f'{result.name} = "tosa.{name}"({", ".join(x.name for x in operands)}) '
            + (f"<{{{', '.join(properties)}}}>" if properties else "")
            + f" : ({', '.join(x.type for x in operands)}) -> {result.type}"
        )
        return result

    def constant(self, values: object, shape: Sequence[int], bits: int) -> Tensor:
        attribute = f"values = dense<{values}> : {Tensor('', tuple(shape), bits).type}"
        return self.op("const", [], shape, bits, attribute)

    def rescale(self, x: Tensor, bits: int, *gains: float) -> Tensor:
        width = 16 if x.bits == 48 else 32
        parts = [math.frexp(gain) for gain in gains or (1,)]
        operands = [
            self.constant([int(m * 2 ** (width - 1)) for m, _ in parts], [len(parts)], width),
            self.constant([width - 1 - exponent for _, exponent in parts], [len(parts)], 8),
            self.constant(0, [1], x.bits),
            self.constant(0, [1], bits),
        ]
        properties = (
            f"scale32 = {width == 32}, per_channel = {len(parts) > 1}".lower(),
            "rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>",
            "input_unsigned = false, output_unsigned = false",
        )
        return self.op("rescale", [x, *operands], x.shape, bits, *properties)

    def binary(self, name: str, a: Tensor, b: Tensor, shift: int = 0) -> Tensor:
        wide = [x if x.bits == 32 else self.rescale(x, 32) for x in (a, b)]
        shifts = [self.constant(shift, [1], 8)] if name == "mul" else []
        return self.op(name, wide + shifts, a.shape, 32)

    def table(self, x: Tensor) -> Tensor:
        entries = self.constant([code // 2 for code in range(-128, 128)], [256], 8)
        return self.op("table", [x, entries], x.shape, 8)

    def sizes(self, values: Sequence[int]) -> Tensor:
        attribute = f"values = dense<{list(values)}> : tensor<{len(values)}xindex>"
        return self.op("const_shape", [], [len(values)], 0, attribute)

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return self.op("reshape", [x, self.sizes(shape)], shape, x.bits)

    def slice(self, x: Tensor, axis: int, first: int, length: int) -> Tensor:
        start = [first if at == axis else 0 for at in range(len(x.shape))]
        shape = [length if at == axis else size for at, size in enumerate(x.shape)]
        return self.op("slice", [x, self.sizes(start), self.sizes(shape)], shape, x.bits)

    def transpose(self, x: Tensor, *order: int) -> Tensor:
        shape = [x.shape[axis] for axis in order]
        return self.op("transpose", [x], shape, x.bits, _array("perms", 32, order))

    def reduce(self, name: str, x: Tensor, axis: int) -> Tensor:
        shape = [1 if at == axis else size for at, size in enumerate(x.shape)]
        return self.op(f"reduce_{name}", [x], shape, x.bits, f"axis = {axis} : i32")

    def window(self, name: str, x: Tensor, height: int, width: int) -> Tensor:
        """A pool, a depthwise convolution or a square convolution, with no padding."""
        batch, rows, columns, channels = x.shape
        shape = (batch, rows - height + 1, columns - width + 1, channels)
        zero = self.constant(0, [1], x.bits)
        common = (_array("pad", 64, [0] * 4), _array("stride", 64, [1, 1]))
        kernel = _array("kernel", 64, [height, width])
        if name == "max_pool2d":
            return self.op(name, [x], shape, x.bits, *common, kernel)
        if name == "avg_pool2d":
            return self.op(name, [x, zero, zero], shape, x.bits, *common, kernel, "acc_type = i32")
        bits = 32 if x.bits == 8 else 48
        is_dense = name == "conv2d"
        weights = (channels, height, width, channels) if is_dense else (height, width, channels, 1)
        operands = [x, self.constant(1, weights, 8), self.constant(0, [channels], bits)]
        operands += [zero, self.constant(0, [1], 8)]
        dilation = _array("dilation", 64, [1, 1])
        return self.op(name, operands, shape, bits, *common, dilation, f"acc_type = i{bits}")
