"""Linear layers and products of two activations."""

import numpy as np
import pytest

from support import Graph, check, i8, i16, i32, u8, u16
from support.layers import linear, softmax

INPUTS = [i8(0.04, -13), u8(0.04, 200), i16(0.0003), u16(0.0003, 1234)]


@pytest.mark.parametrize("quant", INPUTS, ids=str)
def test_linear(quant):
    g = Graph()
    x = g.input(quant, (5, 24))
    scales = g.rng.uniform(0.002, 0.02, 7)
    for weight in (i8(0.01), i8(0.01, -9), u8(0.01, 130), i8(scales, axis=0)):
        for bias in (
            None,
            g.const(g.rng.normal(size=7)),
            g.weight(i32(scales * quant.scale, axis=0), g.rng.integers(-9000, 9000, 7)),
        ):
            g.output(linear(x, g.weight(weight, (7, 24)), bias), quant.storage)
    check(g)


@pytest.mark.parametrize("quant", INPUTS[::2], ids=str)
def test_constants_on_either_side_and_in_batches(quant):
    g = Graph()
    x = g.input(quant, (3, 6, 6))
    scales = g.rng.uniform(0.002, 0.02, 6)
    g.output(x.op("matmul", g.weight(i8(scales, axis=2), (3, 6, 6))), quant.storage)
    g.output(g.weight(i8(scales, axis=1), (3, 6, 6)).op("matmul", x), quant.storage)
    g.output(x.op("matmul", g.weight(i8(0.01, 3), (1, 6, 4)).tile(3, 1, 1)), quant.storage)
    check(g)


def test_int16_weights():
    g = Graph()
    for quant in INPUTS[::2]:
        value = linear(g.input(quant, (5, 24)), g.weight(i16(1e-4), (7, 24)), g.const([0.3] * 7))
        g.output(value, quant.storage)
    check(g)


@pytest.mark.parametrize("second", INPUTS, ids=str)
@pytest.mark.parametrize("first", INPUTS, ids=str)
def test_two_activations(first, second):
    g = Graph()
    value = g.input(first, (2, 5, 16)).op("matmul", g.input(second, (2, 16, 7)))
    g.output(value, "i8")
    g.output(value * 0.25, "i16")
    check(g)


@pytest.mark.parametrize("quant", [i8(0.04, -128), i8(0.04, 127), i16(0.0003)], ids=str)
@pytest.mark.parametrize("depth", [1, 1024, 70_000])
def test_long_products_of_extremes(quant, depth):
    g = Graph()
    rows = np.array([*(np.full(depth, code) for code in quant.range), g.codes(quant, (depth,))])
    x = g.input(quant, rows)
    weights = np.array([np.full(depth, 127), np.full(depth, -128), g.codes(i8(1), (depth,))])
    g.output(linear(x, g.weight(i8(0.01), weights)), quant.storage)
    g.output(linear(x, x), quant.storage)
    check(g)


@pytest.mark.parametrize("quant", INPUTS[::2], ids=str)
def test_extreme_gains_and_biases(quant):
    g = Graph()
    x = g.input(quant, quant.zero_point + g.rng.integers(-2, 3, (64, 2)))
    weight = g.weight(i8([1.0, 1e-6, 1e-12, 1e3], axis=0), g.rng.integers(-2, 3, (4, 2)))
    for scale in (1e-12, 1e-6, 0.01, 1e6, 1e12):
        g.output(linear(x, weight), i8(scale, 3))
        g.output(linear(x, weight, g.const(np.array([3.3, -70.7, 1e9, 0]) * scale)), i16(scale))
    check(g)


def test_per_channel_activations_on_each_axis():
    g = Graph()
    for axis in range(3):
        x = g.input(i8([0.01, 0.03, 0.002, 0.05], [3, -128, 0, 90], axis=axis), (4, 4, 4))
        g.output(x.op("matmul", g.input(i8(0.02, 5), (4, 4, 3))), "i8")
        g.output(linear(x.reshape(16, 4), g.weight(i8(0.01), (5, 4))), "i8")
    check(g)


@pytest.mark.parametrize("storage", ["i8", "i16"])
def test_attention(storage):
    g = Graph()
    x = g.input(i8(0.02, 3), (8, 16)).q(storage)
    query, key, value = (
        linear(x, g.weight(i8(0.002), (16, 16))).q(storage).reshape(8, 2, 8).transpose(1, 0, 2)
        for _ in range(3)
    )
    scores = (query.op("matmul", key.transpose(0, 2, 1)) * 8**-0.5).q(storage)
    g.output(softmax(scores, 2).q(storage).op("matmul", value).transpose(1, 0, 2), storage)
    check(g)


def test_a_product_that_is_negligible_beside_its_bias():
    g = Graph()
    x, weight = g.input(i8(3e-14, -40), (40, 1)), g.weight(i8(1e-7), (5, 1))
    g.output(linear(x, weight, g.const([1279.3, -453.4, -889.1, 0.2, 7.7])), i16(0.083, -5897))
    check(g)
