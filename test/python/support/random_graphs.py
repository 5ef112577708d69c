"""Seeded random graphs: scales across twelve decades, any zero point, range and width."""

import math
from dataclasses import replace

import numpy as np

from . import layers
from .quantization import Quant, calibrate, quant
from .regions import BRANCHES, LOOPS, branch, repeat

_BINARY = ["add", "add", "sub", "mul", "mul", "maximum", "minimum"]
_FUNCTIONS = [*layers.ACTIVATIONS.values(), *layers.STEEP_FUNCTIONS.values()]


def _ordinary_scale(base):
    return 4 / 2 ** (base.bits - 1)


class RandomGraph:
    """Adds the graph of one seed to `graph`, with arguments and results of its own.

    Scales lie up to `reach` decades to either side of the ordinary.
    """

    def __init__(self, graph, seed, target, reach=6):
        self.graph, self.reach = graph, reach
        self.rng = graph.rng = np.random.default_rng(seed)
        self.has_booleans = target not in ("ethos-u55", "ethos-u65")
        self.tensors, self.shared = [], []

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def size(self, largest):
        return int(self.rng.integers(1, largest + 1))

    def axis(self, x):
        return int(self.rng.integers(len(x.shape)))

    def factor(self):
        return 10 ** self.rng.uniform(-self.reach, self.reach)

    def storage(self):
        return self.pick(["i8"] * 5 + ["i16"] * 3 + ["u8", "u16"])

    def vary(self, base, shape):
        """`base`, maybe with another zero point, a narrower range, or a scale per channel."""
        first, last = base.range
        if self.chance(0.15):
            narrow = [(first + 1, last), (-8, 7) if base.signed else (0, 15)]
            first, last = self.pick([*narrow, (first // 3, last // 2)])
        zero_point = min(max(base.zero_point, first), last)
        if self.chance(0.3):
            zero_point = self.pick([first, last, *self.rng.integers(first, last, 3)])
        # Products and saturation would otherwise carry scales ever further off.
        drift = 100**self.reach
        scale = np.clip(base.scale, _ordinary_scale(base) / drift, _ordinary_scale(base) * drift)
        if not (shape and self.chance(0.06)):
            return quant(base.storage, scale, zero_point, (first, last))
        axis = int(self.rng.integers(len(shape)))
        scales = scale * 10 ** (
            self.rng.uniform(-1, 1, shape[axis]) * min(self.pick([0.5, 0.5, 4]), self.reach)
        )
        zero_points = self.pick([zero_point, self.rng.integers(first, last, shape[axis])])
        return quant(base.storage, scales, zero_points, (first, last), axis)

    def input(self, shape, like=None):
        """A new argument: of about the size of `like`, of an ordinary size, or of any."""
        unit = Quant(self.storage(), 1.0)
        scale = self.factor() * _ordinary_scale(unit)
        if self.chance(0.5):
            size = 4.0 if like is None else np.abs(like.value).max() or 4.0
            scale = size / 2 ** (unit.bits - 1) * 10 ** self.rng.uniform(-1, 1)
        if self.chance(0.1):
            scale = 2.0 ** round(math.log2(scale))
        chosen = self.vary(replace(unit, scale=scale, zero_point=sum(unit.range) // 2 + 1), shape)
        codes = self.graph.codes(chosen, shape)
        if self.chance(0.15):
            codes = self.rng.choice(chosen.range, shape)
        elif self.chance(0.2):
            near_zero = chosen.broadcast(len(shape))[1] + self.rng.integers(-3, 4, shape)
            codes = np.clip(near_zero, *chosen.range)
        return self.graph.input(self.share(chosen), codes)

    def result_quant(self, x):
        """Up to `reach` decades off an observer's choice, but seldom one that leaves few codes."""
        for _ in range(3):
            fitted = calibrate(x.value, self.storage())
            decades = min(self.pick([0.01, 0.01, 0.5, 0.5, 2, 6]), self.reach)
            scale = fitted.scale * 10 ** self.rng.uniform(-decades, decades)
            chosen = self.vary(replace(fitted, scale=scale), x.shape)
            if self.shared and self.chance(0.15):
                chosen = self.shared[-1]
            if len(np.unique(chosen.quantize(x.value))) > 4 or self.chance(0.1):
                break
        return self.share(chosen)

    def share(self, chosen):
        """Quantizers often give neighbours one quantization, and rules take short cuts then."""
        if chosen.axis is None:
            self.shared.append(chosen)
        return chosen

    def constant(self, shape, like):
        size = np.clip(np.abs(np.nan_to_num(like.value)).max(), 1e-12, 1e12)
        size = self.pick([size, size, 1.0, self.factor()])
        return self.graph.const(self.rng.normal(size=shape) * size)

    def partner(self, x):
        """A second operand: an earlier tensor, a constant or a new argument."""
        earlier = [y for y in self.tensors if y.shape == x.shape]
        if earlier and self.chance(0.35):
            return self.pick(earlier)
        shape = tuple(1 if self.chance(0.25) else size for size in x.shape)
        if self.chance(0.3):
            return self.constant(self.pick([shape, (1,) * len(shape)]), x)
        return self.input(shape, x)

    def weight(self, shape, axis):
        scale = self.pick([0.01, self.factor()])
        if self.chance(0.4):
            return self.graph.weight(quant("i8", scale, self.pick([0, 0, -128, 19])), shape)
        scales = scale * 10 ** (self.rng.uniform(-1, 0, shape[axis]) * self.pick([1, 1, 8]))
        return self.graph.weight(quant("i8", scales, 0, (-127, 127), axis), shape)

    def image(self, x):
        return x if len(x.shape) == 4 else x.reshape(*(1,) * (4 - len(x.shape)), *x.shape)

    def binary(self, x):
        first, second = (x, self.partner(x))[:: self.pick([1, -1])]
        return first.op(self.pick(_BINARY), second)

    def unary(self, x):
        low, high = np.quantile(x.value, np.sort(self.rng.random(2))) * self.pick([1, 1.01, 1e3])
        unary = [x.relu, x.__neg__, lambda: x.op("abs"), lambda: x.clamp(low, high), lambda: x]
        return self.pick(unary)()

    def function(self, x):
        function = self.pick(_FUNCTIONS)
        return function(x.op("abs") if function in layers.STEEP_FUNCTIONS.values() else x)

    def select(self, x):
        if not self.has_booleans:
            return self.binary(x)
        mask = x.op(self.pick(["equal", "greater", "greater_equal"]), self.partner(x))
        self.graph.output(mask)
        return mask.op("select", x, self.partner(x))

    def reduce(self, x):
        axes = self.rng.permutation(len(x.shape))[: self.size(2)].tolist()
        kind = self.pick(["sum", "mean", "reduce_max", "reduce_min"])
        return x.op(kind, axis=axes[0]) if "_" in kind else getattr(x, kind)(*axes)

    def move(self, x):
        start = [int(self.rng.integers(size)) for size in x.shape]
        fill = self.pick([0.0, self.constant((), x).value])
        return self.pick(
            [
                lambda: x.transpose(*self.rng.permutation(len(x.shape))),
                lambda: x.reshape(*self.pick([(-1,), x.shape[::-1], (x.shape[0], -1)])),
                lambda: x.slice(start, np.subtract(x.shape, start)),
                lambda: x.pad(self.rng.integers(0, 2, 2 * len(x.shape)), fill),
                lambda: x.tile(*self.rng.integers(1, 3, len(x.shape))),
                lambda: x.op("reverse", axis=self.axis(x)),
                lambda: layers.concat([x, self.input(x.shape, x)], self.axis(x)),
            ]
        )()

    def convolve(self, x):
        x, kind = self.image(x), self.pick(["conv2d", "depthwise_conv2d", "transpose_conv2d"])
        kernel, channels = (self.size(3), self.size(3)), x.shape[3]
        if kind == "depthwise_conv2d":
            weight = self.weight((*kernel, channels, 1), 2)
        else:
            weight, channels = self.weight((4, *kernel, channels), 0), 4
        pad = (0, 0, 0, 0) if "transpose" in kind else (kernel[0] - 1, 0, 0, kernel[1] - 1)
        size = np.abs(x.value).max() * np.abs(weight.value).max()
        bias = self.rng.normal(size=channels) * self.pick([0, 1, size, size, size * 1e5])
        return layers.conv(x, weight, np.clip(bias, -1e30, 1e30), kind, pad)

    def multiply_matrices(self, x):
        x = x.reshape(-1, x.shape[-1])
        if self.chance(0.4):
            return layers.linear(x, self.input((self.size(5), x.shape[1])))
        product = layers.linear(x, self.weight((self.size(5), x.shape[1]), 0))
        return product + self.constant((1, product.shape[1]), product)

    def pool(self, x):
        x, kernel = self.image(x), (self.size(3), self.size(3))
        if self.chance(0.25):
            mode = self.pick(["BILINEAR", "NEAREST_NEIGHBOR"])
            return layers.resize(x, mode, (4, 2, 4, 2), (-1, -1), (1, 1))
        pad = (kernel[0] - 1, 0, 0, kernel[1] - 1)
        return layers.pool(x, self.pick(["max_pool2d", "avg_pool2d"]), kernel, pad=pad)

    def normalize(self, x):
        if self.chance(0.2):
            return x / self.input(x.shape)
        layer = self.pick([layers.softmax, layers.layer_norm, layers.rms_norm, layers.variance])
        return layer(x, self.axis(x))

    def add_ops(self):
        """One to five steps, each quantized. A step may have a second, linear op in it."""
        linear = [self.binary] * 5 + [self.unary, self.move] * 2 + [self.reduce]
        others = [self.function, self.convolve, self.multiply_matrices, self.reduce] * 2
        others += [self.pool, self.select, self.select, self.normalize]
        x = self.input(tuple(self.pick([1, 2, 3, 4, 5, 7, 8]) for _ in range(1 + self.size(3))))
        for _ in range(self.size(5)):
            self.tensors.append(x)
            if x.value.size > 2000:
                break
            step = self.pick(linear + others)
            x = step(x)
            # Past a pole, a value is infinite or not a number until it is quantized.
            if step not in (self.function, self.normalize) and self.chance(0.25):
                x = self.pick(linear)(x)
            if self.chance(0.1):
                self.graph.output(x, self.result_quant(x))
            x = x.q(self.result_quant(x))
            if self.chance(0.15):
                self.graph.output(x)
        self.graph.output(x)

    def add_regions(self):
        """Branches and loops nested up to three deep, over one to three values."""
        self.tensors = [self.input((24,)) for _ in range(self.size(3))]
        for result in self.region_op(self.tensors, depth=self.size(3)):
            self.graph.output(result, self.result_quant(result))

    def region_op(self, values, depth):
        def body(*arguments):
            outer = self.tensors
            entered = [x.q(self.result_quant(x)) if self.chance(0.6) else x for x in arguments]
            self.tensors = outer + entered
            if depth > 1:
                entered = self.region_op(entered, depth - 1)
            results = [self.region_result(x) for x in entered]
            self.tensors = outer
            return results[:: self.pick([1, 1, -1])]

        form = self.pick(BRANCHES + LOOPS)
        if form in LOOPS:
            return repeat(form, self.pick([0, 1, 2, 3]), values, body)
        return branch(form, self.graph.argument("i1", self.chance(0.5)), values, body, body)

    def region_result(self, x):
        if self.chance(0.15):
            return x
        x = self.pick([self.binary, self.binary, self.unary])(x)
        return x.q(self.result_quant(x))
