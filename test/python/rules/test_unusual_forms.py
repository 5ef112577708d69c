"""Inputs that our own front end does not write, and ones at the edge of what can be compiled."""

import contextlib

import numpy as np
import pytest

from support import U55, Graph, check, i8, i16, quant
from support.layers import conv, every_pair, linear, pool
from support.regions import LOOPS, branch, repeat
from tosa_rescale.errors import CompileError

CODES = np.arange(-128, 128)


@pytest.mark.parametrize("float_type", ["f16", "bf16", "f64"])
def test_any_float_type_means_real_arithmetic(float_type):
    g = Graph()
    x, y = every_pair(g, i8(0.0431, 3), i8(0.0337))
    for value in (x + y, x * y, x.op("tanh"), x.sum(0)):
        g.output(value, "i8")
    check(g.text.replace("f32", float_type), g.inputs)


@pytest.mark.parametrize("storage", ["i2", "i4", "u4", "i12", "i24"])
def test_any_storage_width_inside_a_graph(storage):
    g = Graph()
    x = g.input(i8(0.05), CODES)
    g.output(x.q(quant(storage, 0.3, 1)) + x, "i8")
    check(g)


@pytest.mark.parametrize("integer", ["i1", "i8", "i16", "i32"])
def test_casts_between_float_and_integer(integer):
    g = Graph()
    x = g.input(i8(1.3371), CODES)
    g.output(x.cast(integer))
    g.output(g.argument(integer, CODES).cast("f32") * 0.37 + x, "i8")
    check(g, refused_on=U55 if integer == "i1" else ())


def test_infinite_constants_saturate():
    g = Graph()
    x = g.input(i8(0.1), CODES)
    for op in ("add", "sub", "mul", "maximum", "minimum"):
        g.output(x.op(op, np.inf), i8(0.1, 3))
        g.output(x.op(op, -np.inf), i8(0.1, 3))
    check(g)


def test_padding_is_real_zero_whatever_the_input_is_made_of():
    g = Graph()
    x = g.input(i8(0.03, 5), (1, 4, 4, 3))
    without_zero = g.input(i8(0.03, -100, (0, 100)), (1, 4, 4, 3))
    offsets = g.rng.normal(size=(1, 1, 1, 3))
    for value in (x + 0.777, x * -2.0, x.clamp(0.5, 1), x * offsets + offsets, x * x, without_zero):
        g.output(conv(value, g.weight(i8(0.01), (5, 2, 2, 3)), pad=(1, 1, 1, 1)), "i8")
        g.output(pool(value, "avg_pool2d", (2, 2), pad=(1, 0, 1, 0)), "i8")
    check(g)


def test_weights_with_a_scale_per_input_channel_and_a_bias_that_is_an_input():
    g = Graph()
    x, scales = g.input(i8(0.03), (1, 4, 4, 3)), [0.01, 0.02, 0.007]
    g.output(conv(x, g.weight(i8(scales, axis=3), (5, 2, 2, 3)), g.input(i8(0.1, 3), (5,))), "i8")
    g.output(linear(x.reshape(16, 3), g.weight(i8(scales, axis=1), (5, 3))), "i8")
    check(g)


def test_scatter():
    g = Graph()
    values, updates = g.input(i8(0.1, 3), (1, 5, 4)), g.input(i8(0.03), (1, 2, 4))
    g.output(values.op("scatter", g.const([[3, 0]], "i32"), updates), "i8")
    check(g, targets=["tosa", "ethos-u85"])


def test_a_cond_if_that_captures_its_values():
    g = Graph()
    x, y = g.input(i8(0.1), CODES), g.input(i8(0.03), CODES)
    total, condition = x + y, g.argument("i1", True)
    (result,) = branch("tosa.cond_if", condition, [], lambda: [(total + x).q("i8")], lambda: [y])
    g.output(result, "i8")
    check(g, g.inputs, [CODES, CODES, False], refused_on=U55)


@pytest.mark.parametrize("form", LOOPS)
def test_a_delay_line_whose_ranges_take_several_trips_to_settle(form):
    g = Graph()
    first = [g.input(i8(scale), (64,)) for scale in (0.01, 0.02, 0.03, 0.04, 0.05, 0.5)]
    for value in repeat(form, 7, first, lambda old, *rest: [*rest, (old * 3.0).q(i8(0.7))]):
        g.output(value, "i16")
    check(g, refused_on=U55)


@pytest.mark.parametrize("ratio", [1e3, 1e6, 1e9, 1e13])
@pytest.mark.parametrize(
    "stretch",
    [
        lambda small, large: small.op("minimum", large).op("equal", 0.0),
        lambda small, large: (small * large).op("equal", 2.0),
        lambda small, large: small + large > large,
        lambda small, large: small.op("maximum", large).op("sigmoid"),
        lambda small, large: (small + large).op("abs").op("pow", 0.5),
        lambda small, large: (small + large) - large,
    ],
    ids=["minimum", "product", "absorbed", "sigmoid", "square_root", "cancelled"],
)
def test_a_small_value_beside_a_far_larger_one_is_right_or_refused(stretch, ratio):
    g = Graph()
    large = g.input(i16(0.03 * ratio), [[-32768, -1, 0, 1, 32767]])
    value = stretch(g.input(i8(0.03), CODES[:, None]), large)
    g.output(value, i8(0.02) if value.element == "f32" else None)
    with contextlib.suppress(CompileError):
        check(g, targets=["tosa"])
