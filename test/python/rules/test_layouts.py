"""Data movement that `--choose-layouts` plans anew keeps every code, in Vela too."""

import math

import numpy as np
import pytest

from support import Graph, check, i8, i16
from support.layers import concat, conv, linear, softmax

NPUS = ("ethos-u55", "ethos-u85")
QUANTS = {"i8": i8(0.05, -3), "i16": i16(0.0002)}


def random_movement(rng, x):
    """Transposes of random factors of the shape, with a slice now and then."""
    for _ in range(rng.integers(1, 4)):
        rest, shape = math.prod(x.shape), []
        for _ in range(rng.integers(1, 5)):
            shape.append(int(rng.choice([n for n in range(1, 65) if rest % n == 0])))
            rest //= shape[-1]
        x = x.reshape(*rng.permutation([*shape, rest]))
        x = x.transpose(*map(int, rng.permutation(len(x.shape))))
        if rng.random() < 0.3:
            axis, start, size = rng.integers(len(x.shape)), [0] * len(x.shape), list(x.shape)
            size[axis] = -(-size[axis] // 2)
            start[axis] = int(rng.integers(x.shape[axis] - size[axis] + 1))
            x = x.slice(start, size)
    return x


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("storage", QUANTS)
def test_random_chains(storage, seed):
    g, quant = Graph(seed), QUANTS[storage]
    for shape in [(1, 3, 32, 32), (6, 10, 64), (2, 9, 35, 4), (4096,)]:
        g.output(random_movement(g.rng, g.input(quant, shape)), quant)
    weight = g.weight(i8(g.rng.uniform(0.002, 0.02, 96), axis=0), (96, 1, 1, 8))
    g.output(random_movement(g.rng, conv(g.input(quant, (1, 6, 8, 8)), weight).q(quant)), quant)
    check(g, targets=NPUS, taps=False)


@pytest.mark.parametrize(("batch", "tokens"), [(1, 37), (1, 256), (3, 128)])
@pytest.mark.parametrize("storage", QUANTS)
def test_attention_with_a_fused_projection(storage, batch, tokens):
    g, heads, depth = Graph(), 2, 16
    width = heads * depth
    weight = g.weight(i8(g.rng.uniform(0.0005, 0.002, 3 * width), axis=0), (3 * width, width))
    fused = linear(g.input(QUANTS[storage], (batch * tokens, width)), weight).q(storage)
    split = fused.reshape(batch, tokens, 3, heads, depth).transpose(2, 0, 3, 1, 4)
    q, k, v = (
        split.slice((i, 0, 0, 0, 0), (1, *split.shape[1:])).reshape(-1, tokens, depth)
        for i in range(3)
    )
    scores = (q * 0.25).q(storage).op("matmul", k.transpose(0, 2, 1)).q(storage)
    g.output(scores, storage)
    g.output(softmax(scores, 2).q(storage).op("matmul", v), storage)
    check(g, targets=["ethos-u85"] if tokens > 64 else NPUS)


@pytest.mark.parametrize("storage", QUANTS)
def test_slices_of_each_head_and_a_function_after_their_concat(storage):
    g = Graph()
    weight = g.weight(i8(g.rng.uniform(0.0005, 0.002, 120), axis=0), (120, 24))
    fused = linear(g.input(QUANTS[storage], (50, 24)), weight).q(storage)
    heads = fused.reshape(50, 3, 40)
    parts = [heads.slice((0, 0, first), (50, 3, size)) for first, size in [(24, 16), (0, 24)]]
    joined = concat([part.transpose(1, 0, 2) for part in parts], 2)
    g.output(joined.op("tanh"), storage)
    check(g, targets=NPUS)


@pytest.mark.parametrize("storage", QUANTS)
def test_an_image_of_few_channels_to_channels_last(storage):
    g = Graph()
    for shape in [(1, 3, 64, 64), (2, 2, 30, 50), (1, 4, 37, 41)]:
        g.output(g.input(QUANTS[storage], shape).transpose(0, 2, 3, 1), QUANTS[storage])
    check(g, targets=NPUS)


@pytest.mark.parametrize("storage", QUANTS)
def test_depthwise_with_few_or_multiplied_channels(storage):
    g = Graph()
    for channels, multiples in [(4, 1), (3, 4), (24, 2), (160, 3)]:
        x = g.input(QUANTS[storage], (1, 9, 9, channels))
        scales = i8(g.rng.uniform(0.002, 0.02, channels), axis=2)
        weight = g.weight(scales, (3, 3, channels, multiples))
        bias = g.rng.normal(size=channels * multiples)
        y = conv(x, weight, bias, "depthwise_conv2d", pad=(1, 1, 1, 1), stride=(2, 2))
        g.output(y.relu(), storage)
    check(g, targets=NPUS)


@pytest.mark.parametrize("groups, depth, channels", [(9, 2, 2), (5, 4, 3), (4, 1, 4), (6, 2, 1)])
@pytest.mark.parametrize("storage", QUANTS)
def test_thin_groups(storage, groups, depth, channels):
    """One group has another activation, and so merges with no neighbour."""
    g = Graph()
    x, parts = g.input(QUANTS[storage], (1, 9, 9, groups * depth)), []
    for group in range(groups):
        weight = g.weight(i8(g.rng.uniform(0.002, 0.02, channels), axis=0), (channels, 3, 3, depth))
        part = x.slice((0, 0, 0, group * depth), (1, 9, 9, depth))
        y = conv(part, weight, g.rng.normal(size=channels), pad=(1, 1, 1, 1), stride=(2, 2))
        parts.append(y.relu() if group == 2 else y)
    g.output(concat(parts, 3), storage)
    check(g, targets=NPUS)


@pytest.mark.parametrize("channels", [4, 20, 72])
@pytest.mark.parametrize("storage", QUANTS)
def test_a_concat_of_a_tensor_with_other_readers(storage, channels):
    g, quant = Graph(), QUANTS[storage]
    x = g.input(quant, (1, 32, 32, channels))
    g.output(concat([x, (x * x).q(quant), x], 3), quant)
    g.output(concat([x, x * x], 3), storage)
    check(g, targets=NPUS)


@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize("storage", QUANTS)
def test_a_residual_add_of_few_channels(storage, channels):
    g = Graph()
    x = g.input(QUANTS[storage], (1, 40, 36, channels))
    for _ in range(2):
        scales = i8(g.rng.uniform(0.002, 0.02, channels), axis=0)
        weight = g.weight(scales, (channels, 1, 1, channels))
        x = (x + conv(x, weight).relu().q(storage)).q(storage)
    g.output(x, storage)
    check(g, targets=NPUS)


@pytest.mark.parametrize("result", [i8(0.04, 7), i8(0.001, -128), i8(3.0)], ids=str)
def test_a_gain_and_an_offset_by_channel(result):
    g = Graph()
    gains = np.array([1.0, -0.7, 0.0, 1e-9, 250.0, -3.3, 0.013, 0.5])
    offsets = np.array([0.3, -2.1, 1.7, 0.4, 11.0, 1e9, -0.02, 0.0])
    x = g.input(QUANTS["i8"], np.arange(-128, 128)[:, None].repeat(len(gains), 1))
    for value in (x * gains[None] + offsets[None], x * gains[None], x + offsets[None]):
        g.output(value, result)
    check(g, targets=NPUS)


def test_a_gain_by_channel_that_broadcasts_its_operand():
    g = Graph()
    for quant in QUANTS.values():
        for result in QUANTS:
            g.output(g.input(quant, (1, 32, 1)) * [[[1.0, 0.1, 0.01, 0.001]]], result)
    check(g)
