"""Seeded random PyTorch modules, as users write them, for the route through `quantize`."""

import random

import torch
import torch.nn.functional as F
from torch import nn

import tosa_rescale

from .npu import run_everywhere

_MAX_ELEMENTS = 6000
_CALIBRATION_SAMPLES = 4
_ACTIVATIONS = [F.relu, F.relu6, F.hardswish, F.silu, F.gelu, F.leaky_relu, F.sigmoid, F.tanh]
_ARITHMETIC = [torch.add, torch.sub, torch.mul, torch.maximum, lambda a, b: 2 * a - b]


class RandomModule(nn.Module):
    """Each step maps images to an image. It reads the last result, and sometimes an earlier one."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.random, self.layers, self.steps = random.Random(seed), nn.ModuleList(), []
        self.pick = self.random.choice
        sides = [self.pick([4, 7, 8, 12, 16]) for _ in "hw"]
        self.shape = (self.pick([1, 1, 2, 3]), self.pick([1, 3, 8, 16]), *sides)
        self.takes_pixels, self.gives_labels = (self.random.random() < 0.25 for _ in "io")
        kinds = [self.convolve] * 4 + [self.pool, self.combine, self.activate, self.part] * 2
        kinds += [self.join, self.pad, self.enlarge, self.normalize, self.mix_tokens, self.gate]
        kinds += [self.move, self.along_time]
        values = [torch.randn(self.shape)]
        with torch.no_grad():
            for kind in [self.convolve, *self.random.choices(kinds, k=self.random.randint(2, 6))]:
                if values[-1].numel() <= _MAX_ELEMENTS:
                    self.steps.append(kind(values[-1], values))
                    values.append(self.steps[-1](values[-1], values))
        self.taps = self.random.sample(range(1, len(values) - 1), len(values) // 6)
        self.eval()

    def sample(self):
        if self.takes_pixels:
            return (torch.randint(256, self.shape, dtype=torch.uint8),)
        return (torch.randn(self.shape),)

    def forward(self, x):
        values = [x.float() / 64 - 2 if self.takes_pixels else x]
        for step in self.steps:
            values.append(step(values[-1], values))
        labels = [values[-1].argmax(1).to(torch.uint8)] if self.gives_labels else []
        return values[-1], *(values[tap] for tap in self.taps), *labels

    def layer(self, module):
        self.layers.append(module.eval())
        return module

    def like(self, x, values):
        return self.pick([i for i, value in enumerate(values) if value.shape == x.shape])

    def convolve(self, x, _):
        depth, kernel = x.shape[1], self.pick([1, 2, 3, 3, 5, 7])
        groups = self.pick([1, 1, 1, depth, 2 if depth % 2 == 0 else 1])
        channels = groups * self.pick([1, 2] if groups > 2 else [2, 4, 8, 12])
        stride, dilation = self.pick([1, 1, 2, 3, 4, (1, 5)]), self.pick([1, 1, 1, 2, 3])
        reach = dilation * (kernel - 1) + 1
        padding = self.pick([0, reach // 2]) if reach <= min(x.shape[2:]) else reach // 2
        conv = self.layer(nn.Conv2d(depth, channels, kernel, stride, padding, dilation, groups))
        return lambda x, _: conv(x)

    def along_time(self, x, _):
        conv = self.layer(nn.Conv1d(x.shape[1], 8, 5, self.pick([1, 2, 5]), 2))
        return lambda x, _: conv(x.flatten(2))[:, :, None]

    def pool(self, x, _):
        kernel = min(self.pick([2, 3, 4, 7]), *x.shape[2:])
        stride, padding = self.pick([1, 2, kernel, kernel]), self.pick([0, 0, kernel // 2])
        pool = self.pick([F.max_pool2d, F.avg_pool2d])
        return lambda x, _: pool(x, kernel, stride, padding)

    def activate(self, x, _):
        function = self.pick(_ACTIVATIONS)
        return lambda x, _: function(x)

    def combine(self, x, values):
        operation, other = self.pick(_ARITHMETIC), self.like(x, values)
        conv = self.layer(nn.Conv2d(x.shape[1], x.shape[1], 1))
        return lambda x, values: operation(conv(x), values[other])

    def gate(self, x, _):
        conv = self.layer(nn.Conv2d(x.shape[1], 2 * x.shape[1], 1))
        if self.pick([True, False]):
            return lambda x, _: F.glu(conv(x), 1)
        return lambda x, _: x * conv(x.mean((2, 3), keepdim=True))[:, ::2].sigmoid()

    def part(self, x, _):
        axis = self.random.randrange(4)
        start, step = self.random.randrange(x.shape[axis] // 2 + 1), self.pick([1, 1, 2])
        index = (*[slice(None)] * axis, slice(start, None, step))
        return lambda x, _: x[index]

    def join(self, x, values):
        axis, other = self.random.randrange(4), self.like(x, values)
        return lambda x, values: torch.cat([x.tanh(), values[other]], axis)

    def pad(self, x, _):
        amounts, value = self.random.choices(range(3), k=4), self.pick([0, 0, 0.5])
        return lambda x, _: F.pad(x, amounts, value=value)

    def enlarge(self, x, _):
        if self.pick([True, False]):
            return lambda x, _: F.interpolate(x, scale_factor=2)
        kernel, stride = self.pick([(2, 2), (4, 2), (3, 3), (3, 1)])
        conv = self.layer(nn.ConvTranspose2d(x.shape[1], 4, kernel, stride, (kernel - stride) // 2))
        return lambda x, _: conv(x)

    def move(self, x, _):
        axis = self.random.randrange(1, 4)
        if self.pick([True, False]):
            return lambda x, _: x.flip(axis)
        return lambda x, _: x.transpose(axis, axis % 3 + 1)

    def normalize(self, x, _):
        axis = max(range(1, 4), key=lambda axis: x.shape[axis])
        if self.pick([True, False]) or x.shape[axis] < 8:
            return lambda x, _: x.softmax(axis)
        norm = self.layer(nn.LayerNorm(x.shape[axis]))
        return lambda x, _: norm(x.movedim(axis, -1)).movedim(-1, axis)

    def mix_tokens(self, x, _):
        linear = self.layer(nn.Linear(x.shape[3], self.pick([4, 10])))
        return lambda x, _: (x @ x.mT / x.shape[3]) @ linear(x)


def check_module(seed, target):
    """Asserts that the simulated NPU gives the reference model's codes."""
    module = RandomModule(seed)
    samples = [module.sample() for _ in range(_CALIBRATION_SAMPLES)]
    width = ("int8", "int16", "int8", "auto")[seed % 4]
    options = {"target_sqnr": 15, "min_sqnr": -100, "verbose": False}
    program = tosa_rescale.quantize(module, samples, width, target=target, **options)
    compiled = tosa_rescale.compile(program, target, io_layout=module.pick(["source", "nhwc"]))
    [port] = compiled.inputs
    limits = torch.iinfo(getattr(torch, port.dtype.name))
    codes = torch.randint(limits.min, limits.max + 1, port.shape)
    run_everywhere(compiled, codes.numpy().astype(port.dtype))
