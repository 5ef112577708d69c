"""Sums, means, maxima and minima along axes."""

import numpy as np
import pytest

from support import Graph, check, compile_source, i8, i16, u8, u16

QUANTS = [i8(0.04, -3), i8(0.04, -128), u8(0.04, 131), i16(0.0003), u16(0.0003, 1000)]


@pytest.mark.parametrize("quant", QUANTS, ids=str)
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_sum_and_mean_over_any_axes(reduction, quant):
    g = Graph()
    x = g.input(quant, (2, 7, 6, 16))
    for axes in [(0,), (1,), (3,), (1, 2), (2, 1), (2, 3), (0, 3), (0, 1, 2, 3)]:
        g.output(getattr(x, reduction)(*axes), quant.storage)
    g.output(getattr(x, reduction)(1, 2), quant)
    g.output(getattr(x, reduction)(1, 2), "i16")
    check(g)


@pytest.mark.parametrize("quant", [i8(0.04, -3), i16(0.0003)], ids=str)
@pytest.mark.parametrize(
    "shape", [(1, 7, 7, 64), (1, 14, 14, 24), (1, 56, 56, 4), (1, 1, 300, 8), (2, 70, 3, 5)]
)
def test_spatial_means_in_either_layout(shape, quant):
    g = Graph()
    x = g.input(quant, shape)
    for result in (quant, quant.storage):
        g.output(x.mean(1, 2), result)
        g.output(x.transpose(0, 3, 1, 2).mean(2, 3).reshape(shape[0], -1), result)
    check(g)


def test_a_sum_over_several_axes_is_rescaled_once_before_and_once_after():
    g = Graph()
    g.output(g.input(i8(0.04, -3), (3, 4, 5)).sum(0, 1, 2), "i8")
    assert compile_source(g).mlir.count("tosa.rescale") <= 2


@pytest.mark.parametrize("quant", [i8(0.04, -128), i16(1.0), i16(1.0, 32767)], ids=str)
def test_long_sums_of_extremes(quant):
    g = Graph()
    count = 70_001
    rows = [np.full(count, code) for code in (*quant.range, quant.range[1] - 1, 1)]
    x = g.input(quant, np.array([*rows, g.codes(quant, (count,))]))
    g.output(x.sum(1), "i16")
    g.output(x.mean(1), quant)
    check(g)


@pytest.mark.parametrize("quant", [i8(0.04, -128), i16(1.0)], ids=str)
def test_a_sum_of_millions(quant):
    g = Graph()
    g.output(g.input(quant, np.full((1500, 1500), quant.range[1] - 2)).mean(0, 1), quant)
    check(g, targets=["tosa"])


def test_a_long_sum_that_cancels_to_a_fine_result():
    g = Graph()
    half = g.codes(i16(1.0, 0, (-32767, 32767)), (4, 40_000))
    x = g.input(i16(1.0), np.hstack([half, -half, g.rng.integers(-100, 100, (4, 1))]))
    g.output(x.sum(1), i8(1.0))
    g.output(x.sum(1), i16(0.25))
    check(g)


@pytest.mark.parametrize("storage", [i8, i16])
def test_sums_of_unquantized_results(storage):
    g = Graph()
    x, y = g.input(storage(0.04, -3), (16, 96)), g.input(storage(0.03, 50), (16, 96))
    weights = g.const(g.rng.normal(size=(1, 96)))
    for value in (x * y, x + y, x + 0.77, x * weights, (x - y).op("abs"), x.relu()):
        g.output(value.sum(1), storage(1).storage)
    check(g)


@pytest.mark.parametrize("op", ["reduce_sum", "reduce_max", "reduce_min"])
def test_per_channel_inputs(op):
    g = Graph()
    x = g.input(i8([0.01, 0.3, 0.002, 0.05], [3, -128, 0, 90], axis=1), (5, 4, 6))
    for axis in range(3):
        g.output(x.op(op, axis=axis), "i8")
    check(g)


@pytest.mark.parametrize("quant", QUANTS, ids=str)
@pytest.mark.parametrize("op", ["reduce_max", "reduce_min"])
def test_maximum_and_minimum(op, quant):
    g = Graph()
    x = g.input(quant, (3, 4, 5))
    for axis in range(3):
        for value in (x, x * -0.5, x + g.input(quant, (3, 1, 5))):
            g.output(value.op(op, axis=axis), quant)
            g.output(value.op(op, axis=axis), "i8")
    check(g)


@pytest.mark.parametrize("quant", [i8(0.04, -3), i16(0.0003)], ids=str)
@pytest.mark.parametrize("op", ["reduce_max", "reduce_min"])
def test_maximum_and_minimum_of_long_rows(op, quant):
    g = Graph()
    for shape in [(3, 64, 64), (2, 9, 197), (5, 1000), (1, 2, 32, 48), (4099,)]:
        # Each row lies on one side of zero, so that padding with zeros would show.
        centres = g.rng.uniform(-0.7, 0.7, (*shape[:-1], 1)) + g.rng.normal(0, 0.05, shape)
        x = g.input(quant, np.rint(centres * quant.range[1]).clip(*quant.range).astype(int))
        g.output(x.op(op, axis=len(shape) - 1), quant)
    check(g)


@pytest.mark.parametrize("length", [1, 2, 3, 7])
@pytest.mark.parametrize("quant", [i8(0.011, -9), i16(0.00004)], ids=str)
def test_product(quant, length):
    g = Graph()
    x = g.input(quant, (length, 64, length))
    for axis in (0, 2):
        g.output(x.op("reduce_product", axis=axis), quant.storage)
    check(g)
