"""A dequantize followed by a quantize."""

import itertools

import numpy as np
import pytest

from support import Graph, check, compile_source, i8, i16, i32, u8, u16

STORAGES = {
    "int8": lambda scale: i8(scale, -7),
    "int8_from_lowest": lambda scale: i8(scale, -128),
    "narrow": lambda scale: i8(scale, 0, (-127, 127)),
    "four_bits": lambda scale: i8(scale, 2, (-8, 7)),
    "uint8": lambda scale: u8(scale, 200),
    "int16": lambda scale: i16(scale),
    "int16_with_zero_point": lambda scale: i16(scale, -12345),
    "uint16": lambda scale: u16(scale, 32768),
    "uint16_with_any_zero_point": lambda scale: u16(scale, 777),
}


@pytest.mark.parametrize("source", STORAGES)
def test_every_code_to_every_storage(source):
    g = Graph()
    quant = STORAGES[source](0.0431)
    x = g.input(quant, quant.all_codes()[:: 1 if quant.bits == 8 else 5])
    for result, scale in itertools.product(STORAGES.values(), (0.0431, 0.0337, 7.9)):
        g.output(x, result(scale))
    check(g)


@pytest.mark.parametrize("result", ["int8", "uint8", "int16", "int16_with_zero_point"])
@pytest.mark.parametrize("source", ["int8", "uint8", "int16", "uint16_with_any_zero_point"])
def test_gains_across_twenty_four_decades(source, result):
    g = Graph()
    quant = STORAGES[source](1.0)
    near_zero = np.clip(quant.zero_point + np.arange(-40, 41), *quant.range)
    x = g.input(quant, np.append(near_zero, g.codes(quant, (200,))))
    for gain in np.geomspace(1e-12, 1e12, 49):
        g.output(x, STORAGES[result](1 / gain))
    check(g)


@pytest.mark.parametrize("storage", [i8, i16])
def test_gains_around_each_power_of_two(storage):
    g = Graph()
    x = g.input(storage(1.0), np.append(np.arange(-4, 5), g.codes(storage(1.0), (200,))))
    for power, nudge in itertools.product(range(-34, 35, 2), (1 - 2**-40, 1, 1 + 2**-40)):
        g.output(x, storage(2.0**power * nudge))
    check(g)


def test_equal_quantizations_need_no_rescale():
    g = Graph()
    g.output(g.input(i8(0.1, 5), (64,)), i8(0.1, 5))
    check(g)
    assert "tosa.rescale" not in compile_source(g).mlir


def test_one_rescale_is_enough_at_ordinary_scales():
    g = Graph()
    g.output(g.input(i8(0.1, 5), (64,)), i8(0.07, -3))
    assert compile_source(g).mlir.count("tosa.rescale") == 1


@pytest.mark.parametrize(
    "inner",
    [i8(0.7, 3), i8(0.01), i8(0.1, 0, (-8, 7)), u8(0.1), i16(0.0001), i16(3.0), i8(0.2, 5)],
    ids=str,
)
def test_an_inner_quantize_keeps_its_rounding_and_saturation(inner):
    g = Graph()
    for outer in (i8(0.1, 5), i16(0.001)):
        g.output(g.input(outer, (512,)).q(inner), outer)
    check(g)


@pytest.mark.parametrize("storage", [i8, u8, i16])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_per_channel_on_any_axis(axis, storage):
    g = Graph()
    shape = (3, 4, 5)

    def per_channel(along, decades):
        scales = 0.05 * 10 ** g.rng.uniform(-decades, decades, shape[along])
        return storage(scales, g.rng.integers(0, 100, shape[along]), axis=along)

    for decades in (0.5, 9):
        x = g.input(per_channel(axis, decades), shape)
        g.output(x, i8(0.06, 3))
        g.output(g.input(i8(0.06, 3), shape), per_channel(axis, decades))
        for other in range(3):
            g.output(x, per_channel(other, decades))
    check(g)


def test_rank_zero():
    g = Graph()
    x, y = g.input(i8(0.1, 3), 77), g.input(i16(0.003, 9), -1234)
    for value in (x, y, x + y, x * y, x.op("maximum", y), x.op("tanh"), y.op("tanh"), -x):
        g.output(value, i8(0.3, -9))
        g.output(value, u16(0.002, 20000))
    check(g)


def test_int32_codes():
    g = Graph()
    x = g.input(i32(1e-6), (256,))
    g.output(x, i8(20.0, 3))
    g.output(x, i16(0.05))
    g.output(g.input(i8(0.1, 3), (256,)), i32(0.003))
    g.output(g.input(i8(0.1, 3), (256,)), i32(0.3, 1))
    check(g)


def test_float_ports_become_their_integers():
    g = Graph()
    x = g.argument("f32", np.zeros(256)).q(i8(0.1, 4))
    g.output((x + x).q(u8(0.15, 130)))
    check(g, [np.arange(-128, 128)])


def test_an_argument_may_be_returned_or_unused():
    g = Graph()
    kept = g.argument(u8(0.1, 3), g.codes(u8(0.1), (16,)))
    g.input(i8(0.2), (4,))
    doubled = (kept.dequantize() * 2.0).quantize(i8(0.3))
    for result in (kept, doubled, doubled, kept):
        g.output(result)
    check(g)


def test_a_result_may_be_constant():
    g = Graph()
    g.output(g.input(i8(0.1), (4,)) * 0.0, i8(0.1, 9))
    g.output(g.const([-100.0, -0.26, 0.0, 0.77, 100.0]), u8(0.1, 100))
    g.output(g.weight(i8(0.1, 3), (8,)).op("tanh") + 1.0, i16(0.001))
    check(g)
