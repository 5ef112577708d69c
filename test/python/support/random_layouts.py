"""Seeded random graphs of ordinary scales but awkward geometry: what Vela cuts up and moves."""

import math

import numpy as np

from . import layers
from .random_graphs import RandomGraph

_MAX_ELEMENTS = 12000
_MAX_PRODUCTS = 3_000_000


class RandomLayout(RandomGraph):
    def __init__(self, graph, seed, target, reach):
        super().__init__(graph, seed, target, reach)
        self.is_general = target not in ("ethos-u55", "ethos-u65")

    def storage(self):
        return self.pick(["i8"] * 9 + ["i16"] * 5 + ["u8"])

    def image(self, x):
        return x.reshape(-1, *x.shape[2:]) if len(x.shape) == 5 else super().image(x)

    def window(self, sizes, is_pool=False):
        """A kernel, padding, strides and dilations that fit an image of these sizes exactly."""
        sides = []
        for size in sizes:
            stride = self.pick([1, 1, 1, 2, 2, 3, 4, 4, 5, 8])
            taps = self.pick([1, 2, 3, 3, 3, 5, 9, stride, stride])
            dilation = 1 if is_pool else self.pick([1, 1, 1, 1, 2, 3, 4])
            reach = (taps - 1) * dilation + 1
            before = self.pick([0, 0, reach // 2, reach - 1, 0 if is_pool else reach + 1])
            after = max(self.pick([0, before]), reach - size - before)
            after += -(size + before + after - reach) % stride
            if is_pool and after >= taps:
                taps, stride, before, after = size, 1, 0, 0
            sides.append((taps, (before, after), stride, dilation))
        kernel, pads, stride, dilation = zip(*sides, strict=True)
        return kernel, sum(pads, ()), stride, dilation

    def filter(self, shape, axis):
        if self.is_general and math.prod(shape) < 300 and self.chance(0.1):
            return self.input(shape)
        return self.weight(shape, axis)

    def bias(self, x, channels):
        return self.rng.normal(size=channels) * np.abs(x.value).max()

    def convolve(self, x):
        x = self.image(x)
        kernel, pad, stride, dilation = self.window(x.shape[1:3])
        depth, channels = x.shape[3], self.pick([1, 3, 8, 16, 20, 40])
        if self.chance(0.4) or x.value.size * math.prod(kernel) * channels > _MAX_PRODUCTS:
            copies = self.pick([1, 1, 1, 2, 3])
            kind, channels = "depthwise_conv2d", depth * copies
            weight = self.filter((*kernel, depth, copies), 2)
        else:
            kind, weight = "conv2d", self.filter((channels, *kernel, depth), 0)
        return layers.conv(x, weight, self.bias(x, channels), kind, pad, stride, dilation)

    def convolve_transposed(self, x):
        x = self.image(x)
        kernel, channels = (self.size(5), self.size(5)), self.pick([1, 4, 17])
        stride = self.pick([(1, 1), (2, 2), (2, 2), (self.size(4), self.size(4))])
        pad = [int(self.rng.integers(-((size - 1) // 2), 2)) for size in kernel for _ in "ab"]
        weight = self.weight((channels, *kernel, x.shape[3]), 0)
        return layers.conv(x, weight, self.bias(x, channels), "transpose_conv2d", pad, stride)

    def convolve_volume(self, x):
        x = self.image(x)
        x = x.reshape(1, *x.shape)
        kernel, pad, stride, dilation = self.window(x.shape[1:4])
        if math.prod(kernel) > 50:
            return x
        weight = self.weight((4, *kernel, x.shape[4]), 0)
        return layers.conv(x, weight, self.bias(x, 4), "conv3d", pad, stride, dilation)

    def pool(self, x):
        x = self.image(x)
        kernel, pad, stride, _ = self.window(x.shape[1:3], is_pool=True)
        return layers.pool(x, self.pick(["max_pool2d", "avg_pool2d"]), kernel, stride, pad)

    def resize(self, x):
        x, mode = self.image(x), self.pick(["BILINEAR", "NEAREST_NEIGHBOR"])
        factor = self.pick([2, 2, 3, 4])
        if self.chance(0.3):  # With aligned corners.
            return layers.resize(x, mode, (factor, 1, self.size(3), 1))
        return layers.resize(x, mode, (2 * factor, 2) * 2, (1 - factor,) * 2, (factor - 1,) * 2)

    def part(self, x):
        start = [int(self.rng.integers(size)) * self.chance(0.4) for size in x.shape]
        left = np.subtract(x.shape, start)
        return x.slice(start, [self.pick([size, size, self.size(size)]) for size in left])

    def join(self, x):
        """With earlier tensors where they fit, so that those have several readers."""
        axis = self.axis(x)
        fitting = [y for y in self.tensors if y.shape == x.shape]
        others = [
            self.pick([*fitting, None]) or self.input(x.shape, x) for _ in range(self.size(2))
        ]
        return layers.concat([x, *others][:: self.pick([1, -1])], axis)

    def regroup(self, x):
        sizes = [1] * self.size(5)
        rest = x.value.size
        for factor in range(2, 50):
            while rest % factor == 0:
                sizes[self.rng.integers(len(sizes))] *= factor
                rest //= factor
        return x.reshape(*sizes[:-1], -1)

    def permute(self, x):
        return x.transpose(*self.rng.permutation(len(x.shape)))

    def multiply_matrices(self, x):
        return super().multiply_matrices(x) if x.shape[-1] < 300 else x

    def index(self, x):
        if self.chance(0.5) or not self.is_general:
            self.graph.output(x.op("argmax", axis=self.axis(x)))
            return x
        x = x.reshape(self.pick([1, x.shape[0]]), -1, x.shape[-1] if x.shape[1:] else 1)
        count = self.size(x.shape[1])
        rows = [self.rng.permutation(x.shape[1])[:count] for _ in range(x.shape[0])]
        if self.chance(0.5):
            return x.op("gather", self.graph.argument("i32", rows))
        updates = self.input((x.shape[0], count, x.shape[2]), x)
        return x.op("scatter", self.graph.const(rows, "i32"), updates)

    def add_layouts(self):
        """Two to seven steps, most of them quantized. Some start from an earlier result."""
        moves = [self.part, self.join, self.regroup, self.permute, self.move]
        steps = [*moves * 3, *[self.convolve] * 6, *[self.binary] * 4, *[self.pool] * 3]
        steps += [self.convolve_transposed, self.convolve_volume, self.resize, self.index]
        steps += [self.unary, self.function, self.reduce, self.multiply_matrices, self.normalize]
        sides = [self.pick([1, 2, 4, 7, 8, 12, 16, 21]) for _ in "hw"]
        x = self.input((self.pick([1, 1, 1, 2, 3]), *sides, self.pick([1, 3, 8, 16, 19, 33])))
        for _ in range(1 + self.size(6)):
            self.tensors.append(x)
            if x.value.size > _MAX_ELEMENTS:
                break
            if self.chance(0.2):
                self.graph.output(x, self.result_quant(x))
                x = self.pick(self.tensors)
            step = self.pick(steps)
            x = step(x)
            if step not in moves or self.chance(0.3):
                x = x.q(self.result_quant(x))
        self.graph.output(x, self.result_quant(x))
