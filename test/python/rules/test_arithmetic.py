"""add, sub, mul, maximum, minimum, abs, negate and clamp."""

import numpy as np
import pytest

from support import Graph, check, i8, i16, i32, u8, u16
from support.layers import every_pair, spread

BINARY = ["add", "sub", "mul", "maximum", "minimum"]
OPERANDS = {
    "int8": (i8(0.0431, -3), i8(0.0337, 11), "i8"),
    "equal_scales": (i8(0.05, -128), i8(0.05, 127), "i8"),
    "scale_ratio_of_two": (i8(0.25), i8(0.5, 1), "i8"),
    "narrow": (i8(0.11, 0, (-127, 127)), i8(0.9, -2, (-8, 7)), i8(0.8, 1, (-8, 7))),
    "uint8": (u8(0.0431, 131), u8(0.0337, 0), "u8"),
    "int8_to_int16": (i8(0.0431, -3), i8(0.0337, 11), "i16"),
    "int16": (i16(0.000431), i16(0.000337), "i16"),
    "int16_to_int8": (i16(0.000431), i16(0.000337), "i8"),
    "int16_with_zero_points": (i16(0.000431, -32768), i16(0.000337, 32767), "u16"),
    "mixed_widths": (i8(0.0431, -3), u16(0.000337, 30000), "i16"),
}


@pytest.mark.parametrize("operands", OPERANDS)
@pytest.mark.parametrize("op", BINARY)
def test_every_pair(op, operands):
    first, second, result = OPERANDS[operands]
    g = Graph()
    x, y = every_pair(g, first, second)
    g.output(x.op(op, y), result)
    check(g)


@pytest.mark.parametrize("op", BINARY)
@pytest.mark.parametrize("storage", [i8, i16])
def test_results_finer_than_the_operands(op, storage):
    """Most pairs saturate. Those that nearly cancel show the error of the working scale."""
    g = Graph()
    codes = g.codes(storage(1), (1024,))
    for sign in (1, -1):
        partner = np.clip(np.rint(sign * codes * 0.0337 / 0.0431), *storage(1).range).astype(int)
        x, y = g.input(storage(0.0337), codes), g.input(storage(0.0431), partner)
        for scale in (0.02, 0.001, 1e-5):
            g.output(x.op(op, y), storage(scale, 5))
    check(g)


@pytest.mark.parametrize("ratio", [1e3, 1e5, 1e8, 1e12])
@pytest.mark.parametrize("storage", [i8, i16])
@pytest.mark.parametrize("op", BINARY)
def test_extreme_scale_ratios(op, storage, ratio):
    g = Graph()
    coarse, fine = storage(1.3, 7), storage(1.1 / ratio, -20)
    x = g.input(coarse, np.append(np.arange(0, 15), coarse.range)[:, None])
    y = g.input(fine, spread(g, fine)[None, :])
    for scale in (1.7, 1.7 / ratio**0.5, 1.7 / ratio):
        g.output(x.op(op, y), storage(scale, 3))
        g.output(y.op(op, x), storage(scale, 3))
    check(g)


@pytest.mark.parametrize("storage", [i8, i16])
@pytest.mark.parametrize("op", BINARY)
def test_extreme_gains(op, storage):
    g = Graph()
    codes = np.append(np.arange(-8, 9), storage(1).range)
    x, y = g.input(storage(1.0, 2), codes[:, None]), g.input(storage(0.7, -1), codes[None, :])
    for scale in (1e-12, 1e-8, 1e-4, 1e4, 1e8, 1e12):
        g.output(x.op(op, y), storage(scale, 3))
    check(g)


@pytest.mark.parametrize("quant", [i8(0.03, -9), i16(0.0003)], ids=str)
def test_a_value_used_twice_and_by_several_ops(quant):
    g = Graph()
    x, y = g.input(quant, spread(g, quant)), g.input(i8(0.02, 40), (256,))
    for op in BINARY:
        g.output(x.op(op, x), quant.storage)
        g.output(x.op(op, y), quant.storage)
    check(g)


@pytest.mark.parametrize("op", BINARY)
def test_broadcasting(op):
    g = Graph()
    for first, second in [
        ((2, 3, 4, 5), (1, 3, 1, 1)),
        ((1, 1, 1, 1), (2, 3, 4, 5)),
        ((2, 1, 4, 1), (1, 3, 1, 5)),
        ((2, 1, 2, 3, 1, 2), (1, 2, 2, 1, 3, 2)),
    ]:
        g.output(g.input(i8(0.04, 3), first).op(op, g.input(i8(0.03, -70), second)), "i8")
    check(g)


@pytest.mark.parametrize("quant", [i8(0.03, -9), u8(0.03, 99), i16(0.0003)], ids=str)
@pytest.mark.parametrize("op", BINARY)
def test_constant_operands(op, quant):
    g = Graph()
    x = g.input(quant, spread(g, quant)[:, None])
    constants = [
        *(g.const([[number]]) for number in (0.0, 1.0, -1.0, 0.3337, -2.5, 1e-9, 1e9)),
        g.const([[0.77, -1.3, 0.0, 1e-4, 3.1]]),
        g.const([[0.77, -1e6, 1e-6, 40.0]]),
        g.const(g.rng.normal(size=(256, 3))),
        g.const([[0.77, -1.3, 9.0]]).q(i8(0.02, 3)),
        g.weight(i8(0.02, 3), (1, 4)),
        g.weight(i8([0.02, 0.0003, 0.1], axis=1), (256, 3)),
    ]
    for constant in constants:
        g.output(x.op(op, constant), quant)
        g.output(constant.op(op, x), quant.storage)
    check(g)


@pytest.mark.parametrize("op", BINARY)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_per_channel_operands_and_results(op, axis):
    g = Graph()
    shape = (4, 4, 4)
    x = g.input(i8([0.01, 0.3, 0.002, 0.05], [3, -128, 0, 90], axis=axis), shape)
    y = g.input(i8([0.2, 0.001, 0.04, 0.05], axis=1), shape)
    g.output(x.op(op, y), "i8")
    g.output(x.op(op, g.input(i16(0.001), (4, 1, 4))), "i16")
    g.output(x.op(op, y), i8([0.1, 0.5, 0.02, 1.0], [0, 5, -5, 100], axis=2))
    check(g)


@pytest.mark.parametrize(
    "quant", [i8(0.03), i8(0.03, -128), i8(0.03, 127), u8(0.03, 77), i16(0.0003), u16(0.0003, 9)],
    ids=str,
)  # fmt: skip
def test_abs_and_negate(quant):
    g = Graph()
    x = g.input(quant, spread(g, quant, 4096))
    for value in (x.op("abs"), -x, -x.op("abs")):
        for result in (quant, "i8", "i16"):
            g.output(value, result)
    check(g)


@pytest.mark.parametrize("quant", [i8(0.1, -20), u8(0.1, 77), i16(0.0007, 100)], ids=str)
def test_clamp(quant):
    g = Graph()
    x = g.input(quant, spread(g, quant, 1024))
    limits = [(0, np.inf), (0, 6), (-1.234, 0.777), (-np.inf, -0.51), (0.33, 0.33), (1e6, 1e7)]
    for low, high in [*limits, (0.01, 0.02), (-3e38, 3e38)]:
        for result in (quant, i8(0.013, 5), i16(0.0004)):
            g.output(x.clamp(low, high), result)
    check(g)


STRETCHES = {
    "sum_of_three": lambda x, y, z: x + y + z,
    "multiply_add": lambda x, y, z: x * y + z,
    "add_multiply": lambda x, y, z: (x - y) * z,
    "product_of_three": lambda x, y, z: x * y * z,
    "add_relu": lambda x, y, z: (x + y).relu(),
    "add_clamp_add": lambda x, y, z: (x + y).clamp(-0.77, 1.234) + z,
    "scaled_add": lambda x, y, z: x * 0.3 - y * -1.7 + 0.25,
    "distance": lambda x, y, z: (x - y).op("abs"),
    "squared_difference": lambda x, y, z: (x - y) * (x - y),
    "interpolation": lambda x, y, z: (1.0 - z) * x + z * y,
    "clip_by_tensors": lambda x, y, z: x.op("maximum", y).op("minimum", z),
    "negated_maximum": lambda x, y, z: (-x).op("maximum", y * -0.5),
}


@pytest.mark.parametrize("stretch", STRETCHES)
@pytest.mark.parametrize(("storage", "unit"), [(i8, 1.0), (i16, 1 / 256)])
def test_several_ops_before_one_quantize(stretch, storage, unit):
    g = Graph()
    quants = storage(0.0431 * unit, -3), storage(0.0337 * unit, 11), storage(0.009 * unit, -100)
    value = STRETCHES[stretch](*(g.input(quant, (4096,)) for quant in quants))
    g.output(value, quants[0].storage)
    check(g)


@pytest.mark.parametrize("storage", ["i8", "i16"])
def test_a_chain_quantized_at_each_step(storage):
    g = Graph()
    x, y = g.input(i8(0.04, 3), (1024,)).q(storage), g.input(i8(0.03, -9), (1024,)).q(storage)
    value = ((x + y).q(storage) * 0.37).q(storage)
    value = ((value + 1.5).q(storage) * y).q(storage)
    g.output((value.relu().q(storage) - x).q(storage).op("maximum", y), storage)
    check(g)


def test_plain_integers_are_left_alone():
    g = Graph()
    a, b = (g.argument("i32", g.rng.integers(-128, 128, 64)).cast("i8").cast("i32") for _ in "ab")
    g.output((a + b) * b - 7)
    g.output(a.op("maximum", b).sum(0))
    g.output(g.input(i8(0.1), (4,)), i8(0.2))
    check(g)


def test_integers_converted_to_float_and_back():
    g = Graph()
    x = g.input(i8(0.04, 3), (64,))
    counts = g.argument("i32", np.append(g.rng.integers(-9, 10, 62), [-(2**31), 2**31 - 1]))
    real = g.emit("quant.scast", [counts], i32(1.0), counts.value).dequantize()
    for op in BINARY:
        g.output(x.op(op, real), i8(0.1, -4))
    codes = (x * 100.0).quantize(i32(1.0))
    g.output(g.emit("quant.scast", [codes], "i32", codes.value) + 1)
    check(g)
