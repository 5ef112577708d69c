"""Pools and resize."""

import numpy as np
import pytest

from support import Graph, check, i8, i16, u8, u16
from support.layers import pool, resize

QUANTS = [i8(0.04, -13), i8(0.04, 3, (-8, 7)), u8(0.04, 200), i16(0.0003), u16(0.0003, 1234)]
WINDOWS = [
    ((2, 2), (2, 2), (0, 0, 0, 0)),
    ((3, 3), (1, 1), (1, 1, 1, 1)),
    ((3, 2), (2, 1), (0, 1, 1, 0)),
    ((1, 5), (1, 5), (0, 0, 0, 0)),
    ((10, 10), (1, 1), (0, 0, 0, 0)),
]


@pytest.mark.parametrize("quant", QUANTS, ids=str)
@pytest.mark.parametrize("kind", ["max_pool2d", "avg_pool2d"])
def test_pools_at_equal_and_unequal_scales(kind, quant):
    g = Graph()
    x = g.input(quant, (2, 10, 10, 3))
    for window in WINDOWS:
        for result in (quant, "i8", "i16"):
            g.output(pool(x, kind, *window), result)
    check(g)


@pytest.mark.parametrize("quant", QUANTS, ids=str)
def test_average_pool_that_counts_its_padding(quant):
    g = Graph()
    padded = g.input(quant, (1, 7, 7, 3)).pad((0, 0, 1, 1, 1, 1, 0, 0))
    for result in (quant, quant.storage):
        g.output(pool(padded, "avg_pool2d", (3, 3), (2, 2)), result)
    check(g)


@pytest.mark.parametrize("quant", [i8(0.04, -128), i16(0.0003)], ids=str)
def test_average_pool_of_a_large_window_of_extremes(quant):
    g = Graph()
    x = g.input(quant, np.broadcast_to([*quant.range, 17], (1, 260, 260, 3)))
    for result in (quant, quant.storage):
        g.output(pool(x, "avg_pool2d", (260, 260)), result)
    check(g)


@pytest.mark.parametrize("kind", ["max_pool2d", "avg_pool2d"])
def test_pools_of_unquantized_and_per_channel_values(kind):
    g = Graph()
    shape = (1, 4, 4, 4)
    x, y = g.input(i8(0.04, -13), shape), g.input(i8(0.03, 9), shape)
    channels = [
        g.input(i8([0.01, 0.03, 0.002, 0.05], [3, -128, 0, 90], axis=axis), shape)
        for axis in (1, 3)
    ]
    for value in (-x, x * -0.3 + 1.0, x.relu(), x + y, x * [[[[1, -1, 0.5, 0]]]], *channels):
        g.output(pool(value, kind, *WINDOWS[1]), "i8")
    g.output(pool(x, kind, *WINDOWS[1]) + y, "i8")
    check(g)


@pytest.mark.parametrize("quant", QUANTS, ids=str)
@pytest.mark.parametrize("mode", ["NEAREST_NEIGHBOR", "BILINEAR"])
def test_resize(mode, quant):
    g = Graph()
    x = g.input(quant, (1, 5, 7, 3))
    for geometry in [
        ((2, 1, 2, 1), (0, 0), (1, 1)),
        ((4, 2, 4, 2), (-1, -1), (1, 1)),
        ((9, 4, 13, 6), (0, 0), (0, 0)),
        ((1, 2, 1, 3), (0, 0), (0, 0)),
        ((2048, 1024, 2046, 1023), (0, 0), (0, 0)),
    ]:
        for result in (quant, "i8", "i16"):
            g.output(resize(x, mode, *geometry), result)
    check(g)


@pytest.mark.parametrize("quant", [i8(0.04, -13), i16(0.0003)], ids=str)
@pytest.mark.parametrize(
    ("mode", "factor"),
    [("NEAREST_NEIGHBOR", 2), ("NEAREST_NEIGHBOR", 3), ("BILINEAR", 2), ("BILINEAR", 4)],
)
def test_enlargements_that_every_target_runs(mode, factor, quant):
    g = Graph()
    x = g.input(quant, (1, 5, 7, 3))
    for result in (quant, "i8", "i16"):
        g.output(resize(x, mode, (2 * factor, 2) * 2, (1 - factor,) * 2, (factor - 1,) * 2), result)
    check(g)
