"""Grows random integer graphs, keeping each op that the checker proves."""

import numpy as np

from support.integer_graph import Block, is_proven, limits

IMAGE = (1, 3, 4, 3)


def draw(rng, bits, shape=()):
    """Integers of any magnitude that the type holds, its two ends among them."""
    low, high = limits(bits)
    magnitude = 1 << int(rng.integers(1, bits + 1))
    centre = rng.choice([0, 0, magnitude, -magnitude])
    return np.clip(centre + rng.integers(-magnitude, magnitude + 1, shape), low, high)


def draw_input(rng, value):
    """The ends of the type, which overflow first, mixed with the values between."""
    low, high = limits(value.bits)
    ends = rng.choice([[low], [high], [low, high]][rng.integers(3)], value.shape)
    if rng.random() < 0.6:
        return ends
    return np.where(rng.random(value.shape) < 0.2, ends, draw(rng, value.bits, value.shape))


class Grower:
    """Each method in `OPS` adds one kind of op on the values so far, and returns its result."""

    def __init__(self, rng, block, values, depth=0):
        self.rng, self.block, self.values, self.depth = rng, block, list(values), depth

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def pick(self, *widths):
        """A recent value, converted if none has one of the widths."""
        suitable = [x for x in self.values if x.bits in widths]
        if suitable:
            return self.choose(*suitable[-4:])
        x = self.choose(*self.values)
        if x.bits == 48:
            x = self.block.rescale(x, 1, 20, 32)
        return x if x.bits == widths[0] else self.block.op("cast", x, bits=widths[0])

    def constant(self, x):
        axes = self.choose([], [3], [3], [1], [2], [2, 3])
        shape = [length if axis in axes else 1 for axis, length in enumerate(x.shape)]
        return self.block.const(draw(self.rng, x.bits, shape), x.bits)

    def partner(self, x):
        others = [y for y in self.values if y.bits == x.bits and _broadcasts(x, y)]
        return self.choose(*others) if others and self.rng.random() < 0.6 else self.constant(x)

    def zero(self, bits):
        return int(draw(self.rng, 8)) if bits == 8 else 0

    def zeros(self, *widths):
        return [self.block.const(self.zero(bits), bits) for bits in widths]

    def arithmetic(self):
        x = self.pick(32)
        name = self.choose("add", "sub", "maximum", "minimum", "intdiv")
        return self.block.op(name, *self.rng.permutation([x, self.partner(x)]))

    def multiply(self):
        x = self.pick(8, 16, 32)
        shift = self.block.const(self.choose(0, 1, 7, 31, 40) if x.bits == 32 else 0, 8)
        return self.block.op("mul", x, self.choose(x, self.partner(x)), shift, bits=32)

    def unary(self):
        name = self.choose("abs", "clz", "bitwise_not", "negate")
        x = self.pick(32) if name in ("abs", "clz") else self.pick(8, 16, 32)
        return self.block.op(name, x, *(self.zeros(x.bits, x.bits) if name == "negate" else []))

    def bitwise(self):
        x = self.pick(8, 16, 32)
        return self.block.op(f"bitwise_{self.choose('and', 'or', 'xor')}", x, self.partner(x))

    def shift(self):
        x = self.pick(32, 8, 16)
        amount = self.block.like(x, self.rng.integers(x.bits))
        amount = self.choose(amount, self.block.op("bitwise_and", self.partner(x), amount))
        name = self.choose("logical_left_shift", "logical_right_shift", None)
        if name:
            return self.block.op(name, x, amount)
        return self.block.op("arithmetic_right_shift", x, amount, round=self.choose(True, False))

    def compare(self):
        x = self.pick(32)
        name = self.choose("equal", "greater", "greater_equal")
        return self.block.op(name, x, self.partner(x), bits=1)

    def logic(self):
        x = self.block.op("logical_not", self.compare())
        others = [y for y in self.values if y.bits == 1 and _broadcasts(x, y)]
        name = f"logical_{self.choose('and', 'or', 'xor')}"
        return self.block.op(name, x, self.choose(x, *others))

    def select(self):
        x = self.pick(32)
        condition = self.block.op("greater", x, self.constant(x), bits=1)
        return self.block.op("select", condition, self.constant(x), x, bits=32)

    def clamp(self):
        x = self.pick(8, 16, 32)
        low, high = sorted(draw(self.rng, x.bits, 2))
        if x.bits == 32:
            return self.block.bounded(x, low, high)
        return self.block.op(
            "clamp", x, min_val=f"{low} : i{x.bits}", max_val=f"{high} : i{x.bits}"
        )

    def cast(self):
        x = self.pick(8, 16, 32, 1)
        return self.block.op("cast", x, bits=self.choose(*sorted({1, 8, 16, 32} - {x.bits})))

    def rescale(self):
        x, bits = self.pick(8, 16, 32, 48), self.choose(8, 16, 32, 32)
        count = self.choose(1, x.shape[-1])
        scale32 = x.bits != 48 and self.rng.random() < 0.8
        width = 31 if scale32 else 15
        options = {"scale32": scale32}
        if scale32:
            options["rounding"] = self.choose("SINGLE_ROUND", "DOUBLE_ROUND")
        if max(x.bits, bits) <= 16:
            options[self.choose("input_unsigned", "output_unsigned")] = self.choose(True, False)
        multiplier = self.rng.integers(1 << width - 1, 1 << width, count)
        shift = width + self.rng.integers(-10, 12) + self.rng.integers(3, size=count)
        zeros = self.zero(x.bits), self.zero(bits)
        return self.block.rescale(x, multiplier, shift, bits, zeros, **options)

    def table(self):
        x = self.pick(8, 16)
        entries = draw(self.rng, min(x.bits, 14), 256 if x.bits == 8 else 513)
        table = self.block.const(self.choose(entries, np.sort(entries)), x.bits)
        return self.block.op("table", x, table, shape=x.shape, bits=8 if x.bits == 8 else 32)

    def convolve(self):
        x = self.pick(8, 16)
        (batch, height, width, channels), bits = x.shape, 32 if x.bits == 8 else 48
        name = self.choose("conv2d", "depthwise_conv2d", "transpose_conv2d")
        pad, rows = self.choose(0, 1), min(height, 2)
        weights, outputs = (3, rows, 1, channels), 3
        attributes = {"pad": (pad, 0, 0, 0), "stride": (1, 1), "dilation": (1, 1)}
        height = height + pad - rows + 1
        if name == "depthwise_conv2d":
            multiple = 2 if channels < 4 else 1
            weights, outputs = (rows, 1, channels, multiple), channels * multiple
        elif name == "transpose_conv2d":
            attributes = {"out_pad": (0, 0, 0, 0), "stride": (2, 1)}
            height = (x.shape[1] - 1) * 2 + rows
        splat = np.full(weights, draw(self.rng, 8))
        return self.block.op(
            name,
            x,
            self.block.const(self.choose(splat, *draw(self.rng, 8, (3, *weights))), 8),
            self.block.const(draw(self.rng, 24, self.choose(1, outputs)), bits),
            *self.zeros(x.bits, 8),
            shape=(batch, height, width, outputs),
            bits=bits,
            acc_type=f"i{bits}",
            **attributes,
        )

    def matmul(self):
        x = self.pick(8, 16)
        batch, rows, inner = x.shape[0] * x.shape[1], x.shape[2], x.shape[3]
        a = self.block.reshape(x, (batch, rows, inner))
        weights = self.block.const(draw(self.rng, x.bits, (batch, inner, rows)), x.bits)
        a, b = self.choose((a, weights), (weights, a), (a, self.block.reshape(x, weights.shape)))
        shape = (batch, a.shape[1], b.shape[2])
        bits = 32 if x.bits == 8 else 48
        product = self.block.op("matmul", a, b, *self.zeros(x.bits, x.bits), shape=shape, bits=bits)
        if bits == 48:
            product = self.block.rescale(product, 1, 4, 32)
        return self.block.reshape(product, (1, *shape))

    def pool(self):
        x = self.pick(8, 16)
        window = {"kernel": (2, 2), "stride": (1, 1), "pad": (1, 0, 0, 1)}
        if self.choose(True, False):
            return self.block.op("max_pool2d", x, **window)
        return self.block.op("avg_pool2d", x, *self.zeros(x.bits, x.bits), acc_type="i32", **window)

    def resize(self):
        x, mode = self.pick(8), self.choose("BILINEAR", "NEAREST_NEIGHBOR")
        shapes = [self.block.shape(values) for values in ([4, 2, 3, 3], [0, 0], [0, 0])]
        return self.block.op(
            "resize",
            x,
            *shapes,
            shape=_with(x.shape, 1, 2 * x.shape[1] - 1),
            bits=32 if mode == "BILINEAR" else 8,
            mode=f"#tosa.resize_mode<{mode}>",
        )

    def reduce(self):
        name, axis = self.choose("sum", "sum", "max", "min", "any", "all"), self.choose(1, 2, 3)
        x = self.pick(*{"sum": [32], "any": [1], "all": [1]}.get(name, [8, 16, 32]))
        return self.block.op(f"reduce_{name}", x, shape=_with(x.shape, axis, 1), axis=axis)

    def gather(self):
        x = self.pick(8)
        shape = x.shape[:3]
        found = self.block.op("argmax", x, shape=shape, bits=32, axis=3)
        indices = self.block.reshape(found, (1, np.prod(shape)))
        indices = self.block.op("add", indices, self.block.like(indices, self.choose(0, 2)))
        table = self.block.const(np.sort(draw(self.rng, 16, (1, x.shape[3] + 2, 2)), axis=1), 16)
        rows = self.block.op("gather", table, indices, shape=(*indices.shape, 2))
        return self.block.reshape(rows, (1, shape[0] * shape[1], shape[2], 2))

    def move(self):
        x, axis, block = self.pick(8, 16, 32), self.choose(1, 2, 3), self.block
        length, ones = x.shape[axis], (1, 1, 1, 1)
        match self.choose("transpose", "reshape", "slice", "pad", "concat", "tile", "reverse"):
            case "transpose":
                order = [0, *self.rng.permutation([1, 2, 3])]
                perms = f"array<i32: {', '.join(map(str, order))}>"
                return block.op("transpose", x, shape=[x.shape[i] for i in order], perms=perms)
            case "reshape":
                batch, height, width, channels = x.shape
                merged = (batch, 1, height, width * channels), (batch, 1, height * width, channels)
                return block.reshape(x, self.choose(*merged, (batch, channels, height, width)))
            case "slice":
                start = self.rng.integers(length)
                shape = _with(x.shape, axis, self.rng.integers(1, length - start + 1))
                starts = block.shape(_with((0, 0, 0, 0), axis, start))
                return block.op("slice", x, starts, block.shape(shape), shape=shape)
            case "pad":
                padding = block.shape(_with([0] * 8, 2 * axis + self.choose(0, 1), 1))
                filler = block.const(draw(self.rng, x.bits), x.bits)
                return block.op("pad", x, padding, filler, shape=_with(x.shape, axis, length + 1))
            case "concat":
                other = block.op("bitwise_not", x)
                shape = _with(x.shape, axis, 2 * length)
                return block.op("concat", x, other, shape=shape, axis=axis)
            case "tile":
                shape = _with(x.shape, axis, 2 * length)
                return block.op("tile", x, block.shape(_with(ones, axis, 2)), shape=shape)
        return block.op("reverse", x, axis=axis)

    def _scalar(self):
        x = self.pick(32)
        corner = self.block.shape([0] * 4), self.block.shape([1] * 4)
        return self.block.reshape(self.block.op("slice", x, *corner, shape=[1] * 4), (1,))

    def _region(self, block, *operands):
        """Random ops whose results have the operands' types."""
        inner = Grower(self.rng, block, operands, self.depth + 1)
        nested = [Grower.loop, Grower.branch] if self.depth < 2 else []
        for _ in range(self.rng.integers(1, 5)):
            inner.values.append(inner.choose(*ELEMENTWISE, *nested)(inner))
        return [self.choose(*[y for y in inner.values if y.type == x.type][-2:]) for x in operands]

    def loop(self):
        trips = self.block.bounded(self._scalar(), self.choose(0, 2), self.choose(2, 5))
        carried = self.block.repeat(trips, [self.pick(32), self.pick(8, 16, 32)], self._region)
        return self.block.op("identity", self.choose(*carried))

    def branch(self):
        x = self._scalar()
        condition = self.block.op("greater", x, self.block.like(x, draw(self.rng, 32)), bits=1)
        results = self.block.branch(condition, [self.pick(8, 16, 32)], self._region, self._region)
        return self.block.op("identity", results[0])


ELEMENTWISE = [
    *[Grower.arithmetic, Grower.rescale] * 2,
    *[Grower.multiply, Grower.unary, Grower.bitwise, Grower.shift, Grower.select],
    *[Grower.clamp, Grower.cast],
]
OPS = [
    *ELEMENTWISE,
    *[Grower.clamp, Grower.convolve, Grower.move, Grower.move, Grower.loop] * 2,
    *[Grower.compare, Grower.logic, Grower.table, Grower.matmul, Grower.pool, Grower.resize],
    *[Grower.reduce, Grower.gather, Grower.branch],
]


def _with(shape, axis, length):
    return tuple(length if i == axis else old for i, old in enumerate(shape))


def _broadcasts(x, y):
    return all(b in (1, a) for a, b in zip(x.shape, y.shape, strict=True))


def proven_graph(rng, attempts=24):
    """A block, and the result of each op that was added to it."""
    block = Block()
    inputs = [block.argument(IMAGE, bits) for bits in (32, 16, 8)]
    grower = Grower(rng, block, inputs)
    for _ in range(attempts):
        kept = len(block.lines)
        value = grower.choose(*OPS)(grower)
        if np.prod(value.shape) <= 400 and is_proven(block.module([value])):
            grower.values.append(value)
        else:
            del block.lines[kept:]
    return block, grower.values[len(inputs) :]
