"""Comparisons, select and argmax."""

import numpy as np
import pytest

from support import U55, Graph, check, i8, i16, u8, u16
from support.layers import every_pair, spread

COMPARISONS = ["equal", "greater", "greater_equal"]
OPERANDS = {
    "int8": (i8(0.0431, -3), i8(0.0337, 11)),
    "equal_scales": (i8(0.05, -128), i8(0.05, 20)),
    "ties_at_three_to_two": (i8(0.75, 4), i8(0.5, -9)),
    "ties_at_seven_to_three": (i8(7.0), i8(3.0)),
    "ties_at_large_coprime_codes": (i8(251.0, -128), i8(241.0, -128)),
    "nearly_equal_scales": (i8(1.0), i8(1.000002)),
    "uint8": (u8(0.0431, 131), i8(0.3, 0, (-8, 7))),
    "int16": (i16(0.000431), i16(0.000337)),
    "mixed_widths": (i8(0.0431, -3), u16(0.000337, 30000)),
    "ratio_1e4": (i8(1.0, 3), i8(1.1e-4, -3)),
    "ratio_1e8": (i8(1.0, 3), i8(1.1e-8, -3)),
    "int16_ratio_1e4": (i16(1.0, 3), i16(1.1e-4, -3)),
    "int16_ratio_1e12": (i16(1e-6, 3), i16(1.1e6, -3)),
}


def random_mask(g, *shape):
    return g.argument("i8", g.rng.integers(0, 2, shape)).cast("i1")


def compare_both_ways(g, x, y):
    """As bytes, since Ethos-U55 has no boolean ports."""
    g.output(x.op("equal", y).cast("i8"))
    for op in COMPARISONS[1:]:
        g.output(x.op(op, y).cast("i8"))
        g.output(y.op(op, x).cast("i8"))


@pytest.mark.parametrize("operands", OPERANDS)
def test_every_pair(operands):
    g = Graph()
    compare_both_ways(g, *every_pair(g, *OPERANDS[operands]))
    check(g)


@pytest.mark.parametrize(
    ("coarse", "fine"), [(0.000431, 0.000337), (3.0, 2.0), (1.0, 0.999997), (1001.0, 997.0)]
)
def test_each_int16_code_against_its_nearest_neighbour(coarse, fine):
    g = Graph()
    codes = i16(fine).all_codes()
    nearest = np.rint(codes * fine / coarse).astype(int)
    compare_both_ways(g, g.input(i16(fine), codes), g.input(i16(coarse), nearest))
    check(g)


@pytest.mark.parametrize("quant", [i8(0.25, -9), u8(0.03, 99), i16(0.0003)], ids=str)
def test_against_constants(quant):
    g = Graph()
    x = g.input(quant, spread(g, quant)[:, None])
    for constant in ([0.0], [0.5], [-0.3337], [1e-20], [1e20], [-np.inf], [0.0, 0.26, -1e9, 1.0]):
        compare_both_ways(g, x, g.const([constant]))
    check(g)


def test_per_channel_against_constants():
    g = Graph()
    quant = i8([0.5, 0.0431, 2.3], [0, 9, -128], axis=0)
    x = g.input(quant, np.tile(np.arange(-128, 128)[:, None], (3, 1, 1)))
    compare_both_ways(g, x, g.const([[[0.0, 1e-20, -1e-9, 0.5, -0.3337, 1e20]]]))
    check(g)


def test_against_itself_and_per_channel():
    g = Graph()
    x = g.input(i8([0.5, 0.0431, 1e-6], [0, 9, -128], axis=0), (3, 512))
    compare_both_ways(g, x, x)
    compare_both_ways(g, x, g.input(i8(0.25, 3), (1, 512)))
    check(g)


def test_of_unquantized_results():
    g = Graph()
    x, y, z = (g.input(i8(scale, 3), (4096,)) for scale in (0.5, 0.25, 0.125))
    for value in (x + y, x * y, -x, x.op("abs"), x.relu()):
        compare_both_ways(g, value, z)
    check(g)


def test_booleans_combine():
    g = Graph()
    x, y = g.input(i8(0.04, 3), (16, 4)), g.input(i8(0.03), (16, 4))
    above, positive = x > y, x > 0.0
    for op in ("logical_and", "logical_or", "logical_xor"):
        g.output(above.op(op, positive.op("logical_not")).cast("i8"))
    check(g)
    g.output(above.op("reduce_any", axis=1))
    g.output(above.op("reduce_all", axis=1))
    check(g, refused_on=U55)


def test_a_mask_cast_to_float():
    g = Graph()
    x, y = g.input(i8(0.04, 3), (16, 16)), g.input(i8(0.03), (16, 16))
    g.output((x > y).cast("f32") * x, "i8")
    g.output(random_mask(g, 16, 16).cast("f32").sum(1), i8(0.1, -128))
    check(g)


@pytest.mark.parametrize("operands", ["int8", "uint8", "int16", "mixed_widths", "ratio_1e8"])
def test_select(operands):
    g = Graph()
    x, y = (g.input(quant, (32, 32)) for quant in OPERANDS[operands])
    mask = random_mask(g, 32, 1)
    for result in ("i8", "i16", OPERANDS[operands][1]):
        g.output(mask.op("select", x, y), result)
        g.output((x > y).op("select", y, x), result)
    check(g)


@pytest.mark.parametrize("fill", [0.0, 0.777, -1e9, -3.4e38, -np.inf])
def test_select_of_a_constant(fill):
    g = Graph()
    x = g.input(i8(0.04, 3), (8, 32))
    constant_mask = g.const(g.rng.integers(0, 2, (8, 32)), "i1")
    for mask in (random_mask(g, 8, 32), constant_mask):
        g.output(mask.op("select", fill, x), i8(0.05, -7))
        g.output(mask.op("select", x, fill), i16(0.0002))
        g.output(mask.op("select", 1.0, fill), i8(0.05, -7))
    check(g)


@pytest.mark.parametrize("quant", [i8(0.1, -9), u8(0.1, 200), i16(0.001), u16(0.001, 5)], ids=str)
def test_argmax_takes_the_first_of_the_largest(quant):
    g = Graph()
    x = g.input(quant, (6, 40, 5))
    for axis in range(3):
        g.output(x.op("argmax", axis=axis))
    g.output((-x).op("argmax", axis=1))
    check(g)


def test_argmax_across_channels_of_unequal_scales():
    g = Graph()
    x = g.input(i8([0.0431, 0.0337, 0.0119], [0, 9, -30], axis=1), (64, 3))
    g.output(x.op("argmax", axis=0))
    g.output(x.op("argmax", axis=1))
    check(g)


@pytest.mark.parametrize("op", ["maximum", "minimum"])
def test_an_extreme_equals_the_operand_that_won(op):
    g = Graph()
    x, y = every_pair(g, i8(0.015168, -128), i8(0.014352, -66))
    compare_both_ways(g, x.op(op, y), x)
    compare_both_ways(g, x.op(f"reduce_{op[:3]}", axis=0), x)
    check(g)
