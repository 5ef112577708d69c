"""Vela's estimates are deterministic, so a few typical blocks pin them.

A change that costs more than 2% fails. One that gains more than 10% should lower the figure.
"""

import numpy as np
import pytest

from support import Graph, compile_source, i8, i16
from support.layers import ACTIVATIONS, concat, conv, group_norm, layer_norm, linear, softmax
from tosa_rescale.arm import vela

BYTES = i8(0.05, -3)


def weight(g, *shape, axis=0):
    return g.weight(i8(g.rng.uniform(0.001, 0.002, shape[axis]), axis=axis), shape)


def depthwise(g, x, multiples=1, stride=(1, 1)):
    kernel = weight(g, 3, 3, x.shape[3], multiples, axis=2)
    return conv(x, kernel, kind="depthwise_conv2d", pad=(1, 1, 1, 1), stride=stride)


def stem(g):
    image = g.input(BYTES, (1, 3, 128, 128))
    kernel = weight(g, 16, 3, 3, 3)
    return conv(image.transpose(0, 2, 3, 1), kernel, pad=(1, 0, 1, 0), stride=(2, 2)).q("i8")


def inverted_residual(g):
    x = g.input(BYTES, (1, 28, 28, 32))
    wide = ACTIVATIONS["hardswish"](conv(x, weight(g, 128, 1, 1, 32)).q("i8")).q("i8")
    return (x + conv(depthwise(g, wide).relu().q("i8"), weight(g, 32, 1, 1, 128)).q("i8")).q("i8")


def ghost(g):
    first = conv(g.input(BYTES, (1, 56, 56, 16)), weight(g, 12, 1, 1, 16)).q(BYTES)
    return concat([first, depthwise(g, first).q(BYTES)], 3).q(BYTES)


def channel_multiplier(g):
    return depthwise(g, g.input(BYTES, (1, 33, 33, 48)), 2, (2, 2)).q("i8")


def grouped(g, groups=8):
    wide = conv(g.input(BYTES, (1, 28, 28, 64)), weight(g, 64, 1, 1, 64)).q("i8")
    depth = 64 // groups
    parts = [wide.slice((0, 0, 0, i * depth), (1, 28, 28, depth)) for i in range(groups)]
    kernels = [weight(g, depth, 3, 3, depth) for _ in parts]
    results = [conv(*pair, pad=(1, 1, 1, 1)) for pair in zip(parts, kernels, strict=True)]
    return concat(results, 3).q("i8")


def batch_norm(g):
    gains, offsets = g.rng.normal(size=(2, 1, 1, 1, 64))
    return (g.input(BYTES, (1, 28, 28, 64)) * gains + offsets).q("i8")


def norm(g, rows, length):
    gains, offsets = g.rng.normal(1, 0.2, (2, 1, length))
    return (layer_norm(g.input(BYTES, (rows, length)), 1) * gains + offsets).q(BYTES)


def image_norm(g):
    planes = g.input(BYTES, (1, 32, 32, 64)).transpose(0, 3, 1, 2)
    return group_norm(planes, 8).transpose(0, 2, 3, 1).q(BYTES)


def int16_squeeze(g):
    y = conv(g.input(i16(0.0002), (1, 28, 28, 32)), weight(g, 96, 1, 1, 32)).q("i16")
    return (y * y.mean(1, 2).q("i16")).q("i16")


def biased_softmax(g):
    logits = g.input(i8(0.1), (4, 128, 128)) + g.rng.normal(size=(4, 128, 128))
    return softmax(logits, 2).q(i8(1 / 255, -128))


def long_softmax(g):
    return softmax(g.input(i8(0.1), (2, 2, 64, 577)), 3).q(i8(1 / 255, -128))


def attention(g, tokens=197, heads=3, depth=32):
    width = heads * depth
    fused = linear(g.input(BYTES, (tokens, width)), weight(g, 3 * width, width)).q("i8")
    split = fused.reshape(tokens, 3, heads, depth).transpose(1, 2, 0, 3)
    q, k, v = (
        split.slice((i, 0, 0, 0), (1, heads, tokens, depth)).reshape(heads, tokens, depth)
        for i in range(3)
    )
    scores = q.op("matmul", k.transpose(0, 2, 1)).q(i8(0.5))
    mixed = softmax(scores, 2).q(i8(1 / 255, -128)).op("matmul", v).q("i8")
    return linear(mixed.transpose(1, 0, 2).reshape(tokens, width), weight(g, width, width)).q("i8")


# Thousands of cycles on Ethos-U55 and on Ethos-U85.
BLOCKS = {
    "stem": (stem, 68.7, 38.1),
    "inverted_residual": (inverted_residual, 243, 104),
    "ghost": (ghost, 77.7, 42.6),
    "channel_multiplier": (channel_multiplier, 59.4, 35.3),
    "grouped": (grouped, 81.8, 37.4),
    "thin_groups": (lambda g: grouped(g, 32), 81.8, 37.4),
    "batch_norm": (batch_norm, 26.8, 13.8),
    "short_norm": (lambda g: norm(g, 1024, 48), 181, 69.9),
    "long_norm": (lambda g: norm(g, 197, 384), 524, 166),
    "long_softmax": (long_softmax, 752, 188),
    "image_norm": (image_norm, 396, 110),
    "int16_squeeze": (int16_squeeze, 248, 105),
    "biased_softmax": (biased_softmax, 549, 145),
    "attention": (attention, 6620, 266),
}


@pytest.mark.parametrize("block", BLOCKS)
def test_cycles(block):
    build, *pinned = BLOCKS[block]
    g = Graph()
    g.output(build(g))
    measured = [
        vela.estimate(compile_source(g, target).flatbuffer, target).cycles / 1000
        for target in ("ethos-u55", "ethos-u85")
    ]
    ratios = np.divide(measured, pinned)
    assert all((ratios > 0.9) & (ratios < 1.02)), measured
