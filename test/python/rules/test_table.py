"""Elementwise functions of one tensor, at every code."""

import numpy as np
import pytest

from support import Graph, check, compile_source, i8, i16, u8, u16
from support.layers import ACTIVATIONS, STEEP_FUNCTIONS


def every_code(g, quant):
    return g.input(quant, quant.all_codes())


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_8_bit_activations(name):
    g = Graph()
    for quant in (i8(0.0431, -9), u8(0.03, 140), i8(0.0625, 0, (-127, 127)), i8(0.6, 1, (-8, 7))):
        value = ACTIVATIONS[name](every_code(g, quant))
        for result in ("i8", "u8", "i16", i8(0.01, 3, (-100, 100))):
            g.output(value, result)
    check(g)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_16_bit_activations(name):
    g = Graph()
    value = ACTIVATIONS[name](every_code(g, i16(6 / 32768)))
    g.output(value, "i16")
    g.output(value, "i8")
    check(g)


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "gelu", "exp"])
@pytest.mark.parametrize("quant", [i16(0.004), i16(0.3, 77), u16(0.0002, 40000)], ids=str)
def test_16_bit_activations_over_wide_and_offset_ranges(name, quant):
    g = Graph()
    g.output(ACTIVATIONS[name](every_code(g, quant)), i16(1 / 32768, -100))
    check(g)


@pytest.mark.parametrize("name", STEEP_FUNCTIONS)
def test_steep_8_bit_functions(name):
    g = Graph()
    for quant in (i8(0.02, -128), i8(0.02, 5), u8(3.0)):
        for result in ("i8", "i16", i8(0.02, -100)):
            g.output(STEEP_FUNCTIONS[name](every_code(g, quant)), result)
    check(g)


@pytest.mark.parametrize("name", STEEP_FUNCTIONS)
@pytest.mark.parametrize("quant", [i16(0.001), i16(3e-6, -32768)], ids=str)
def test_steep_16_bit_functions(name, quant):
    g = Graph()
    value = STEEP_FUNCTIONS[name](every_code(g, quant))
    g.output(value, "i16")
    g.output(value, i16(0.001))
    check(g)


def test_a_steep_function_whose_pole_is_not_at_zero():
    g = Graph()
    x = every_code(g, i16(0.001))
    g.output((x + 7.7775).op("reciprocal"), i16(0.01))
    g.output((x.op("abs") + 1e-5).op("rsqrt"), "i16")
    check(g)


@pytest.mark.parametrize("op", ["floor", "ceil"])
@pytest.mark.parametrize("quant", [i8(0.0431, -9), i8(0.25), i16(2**-12)], ids=str)
def test_step_functions(op, quant):
    g = Graph()
    g.output(every_code(g, quant).op(op), i8(0.1))
    check(g)


@pytest.mark.parametrize("quant", [i8(0.0431, -9), i16(0.0002)], ids=str)
@pytest.mark.parametrize("inner", ["i8", "i16", i8(0.1, 0, (-8, 7))], ids=str)
def test_inner_quantizes_stay_in_a_table(inner, quant):
    g = Graph()
    x = every_code(g, quant)
    gate = (x * 1.7).q(inner).op("sigmoid").q(inner)
    g.output((x * gate).q(inner).op("tanh"), quant.storage)
    check(g)


def test_a_whole_8_bit_stretch_is_one_table():
    g = Graph()
    x = every_code(g, i8(0.0431, -9))
    g.output((x * x.op("sigmoid").q("i8")).q("i8").op("tanh"), "i8")
    text = compile_source(g).mlir
    assert text.count("tosa.table") == 1
    assert "tosa.mul" not in text


def test_a_clamp_or_a_gain_is_no_table():
    g = Graph()
    x = every_code(g, i8(0.0431, -9))
    g.output(x.op("maximum", 0.0).op("minimum", 3.0), i8(0.0431, -9))
    g.output(x * 0.5, i8(0.03))
    check(g)
    assert "tosa.table" not in compile_source(g).mlir


def test_a_function_with_several_users():
    g = Graph()
    x, y = every_code(g, i8(0.0431, -9)), g.input(i8(0.02), (256,))
    gate = x.op("sigmoid")
    inner = gate.q("i8")
    for value in (gate, gate * x, inner + y, inner.op("exp"), gate.reshape(16, 16).op("log")):
        g.output(value, "i8")
    check(g)


@pytest.mark.parametrize("storage", [i8, i16])
def test_a_function_per_channel(storage):
    g = Graph()
    unit = 128 / storage(1).range[1]
    x = g.input(storage(np.array([0.01, 0.05, 0.002]) * unit, [3, -20, 0], axis=0), (3, 512))
    y = g.input(storage(0.04 * unit), (3, 512))
    slopes = g.const([[0.1], [-0.5], [2.0]])
    g.output(x.op("tanh"), storage(1).storage)
    g.output(y.op("tanh"), storage(np.array([0.01, 0.02, 0.005]) * unit, axis=0))
    g.output(y.op("maximum", 0.0) + y.op("minimum", 0.0) * slopes, storage(1).storage)
    g.output((y * slopes).op("sigmoid"), storage(1).storage)
    check(g)


@pytest.mark.parametrize(("storage", "unit"), [(i8, 1.0), (i16, 1 / 256)])
@pytest.mark.parametrize(
    "stretch",
    [
        lambda x, y: x * y.op("sigmoid"),
        lambda x, y: x.op("tanh") * y.op("sigmoid"),
        lambda x, y: (x + y).op("tanh"),
        lambda x, y: (x * y).op("sigmoid"),
        lambda x, y: x.op("exp") + y,
    ],
    ids=["gate", "two_gates", "of_a_sum", "of_a_product", "then_a_sum"],
)
def test_functions_in_a_stretch_with_two_inputs(stretch, storage, unit):
    g = Graph()
    x, y = (g.input(storage(scale * unit, 5), (4096,)) for scale in (0.0211, 0.0337))
    g.output(stretch(x, y), storage(1).storage)
    check(g)


@pytest.mark.parametrize("name", ["log", "cos"])
def test_a_steep_function_of_bytes_with_a_scale_per_channel(name):
    g = Graph()
    x = g.input(i8([1e-4, 0.05, 40.0], [-128, -128, -128], axis=0), [range(-128, 128)] * 3)
    g.output(x.op(name), i8(0.05, 3))
    check(g)
