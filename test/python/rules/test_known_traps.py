"""Kinds of fault that quantized compilers have shipped, each with its right answer spelled out."""

import numpy as np
import pytest

from support import U55, Graph, check, compile_source, i8, i16, i32, u8
from support.layers import concat, conv, linear
from support.regions import BRANCHES, LOOPS, branch, repeat
from tosa_rescale import Error


@pytest.fixture
def g():
    return Graph()


def codes(value, quant=None, refused_on=()):
    """What the compiled graph gives for `value`, having kept the promise on every target."""
    value.graph.output(value, quant)
    return check(value.graph, refused_on=refused_on)[0].ravel().tolist()


def pixel(number):
    return np.full((1, 1, 1, 1), number)


def test_the_zero_point_is_added_before_narrowing(g):
    assert codes(g.input(i8(0.1), [100]), i8(0.05, -128)) == [72]


def test_a_gain_too_large_for_one_rescale(g):
    assert codes(g.input(i8(1), [-1, 0, 1]), i8(2**-30)) == [-128, 0, 127]


def test_an_unsigned_zero_point_is_not_sign_extended(g):
    assert codes(g.input(u8(1, 128), [200]), i8(1)) == [72]


def test_a_sum_to_unsigned(g):
    assert codes(g.input(i8(1), [50]) + g.input(i8(1), [50]), u8(2, 128)) == [178]


def test_saturation_is_to_the_range_and_not_the_type(g):
    assert codes(g.input(i8(1), [6]) + g.input(i8(1), [6]), i8(1, 0, (-8, 7))) == [7]


def test_an_inner_sum_saturates(g):
    x, y, z = (g.input(i8(1), [100]) for _ in range(3))
    assert codes((x + y).q(i8(1)) - z, i8(1)) == [27]


def test_one_value_as_both_operands(g):
    x = g.input(i8(0.03), [50])
    assert codes(x + x, i8(0.06)) == [50]


def test_a_comparison_has_fraction_bits(g):
    assert codes(g.input(i8(0.3), [1]) > g.input(i8(0.25), [1]), refused_on=U55) == [True]


def test_a_maximum_does_not_overflow_at_the_smaller_scale(g):
    assert codes(g.input(i8(1), [100]).op("maximum", g.input(i8(1e-7), [100])), i8(1)) == [100]


def test_a_sum_of_mixed_widths(g):
    assert codes(g.input(i8(0.1), [10]) + g.input(i16(0.001), [1000]), i16(0.001)) == [2000]


def test_a_sum_too_long_for_int32(g):
    assert codes(g.input(i16(1), np.full(70_000, 32767)).sum(0), i16(70_000)) == [32767]


def test_a_mean_too_large_for_a_pool(g):
    assert codes(g.input(i8(0.1), np.full((1, 256, 400), 17)).mean(1, 2), i8(0.1)) == [17]


def test_saturation_does_not_stand_in_for_relu(g):
    assert codes(g.input(i8(0.1), [-10]).relu(), i8(0.1)) == [0]


def test_padding_is_the_zero_point(g):
    assert codes(g.input(i8(0.1, -128), [5]).pad((1, 0)), i8(0.1, -128)) == [-128, 5]


def test_a_requantize_through_a_concat(g):
    parts = [g.input(i8(0.01, 102), [112]), g.input(i16(1e-4), [7])]
    assert codes(concat(parts, 0), i16(1e-4)) == [1000, 7]


def test_a_bias_with_a_scale_of_its_own(g):
    value = conv(g.input(i8(1), pixel(1)), g.weight(i8(1), pixel(1)), g.weight(i32(0.25), [1]))
    assert codes(value, i8(0.25)) == [5]


def test_the_bias_of_a_dead_channel(g):
    value = conv(g.input(i8(1e-3), pixel(0)), g.weight(i8(1e-7), pixel(127)), [1.0])
    assert codes(value, i8(0.01)) == [100]


def test_the_bias_is_added_before_narrowing(g):
    x, weight = g.input(i16(1), pixel(400)), g.weight(i8(1), pixel(100))
    assert codes(conv(x, weight, g.weight(i32(1), [-20000])), i16(1)) == [20000]


def test_a_linear_layer_too_long_for_a_32_bit_accumulator(g):
    x, weight = g.input(i16(1), np.full((1, 1024), 32767)), g.weight(i8(1), np.full((1, 1024), 127))
    assert codes(linear(x, weight), i16(2**18)) in ([16255], [16256])


def test_a_table_over_a_range_of_255_codes(g):
    x = g.input(i8(1 / 16, 0, (-127, 127)), [-2, -1, 0, 1])
    assert codes(x.op("sigmoid"), i8(1 / 256, -128)) == [-8, -4, 0, 4]


def test_an_int16_table_with_a_coarse_result(g):
    assert codes(g.input(i16(1 / 4096), [0]).op("sigmoid"), i16(1 / 4096)) == [2048]


def test_the_last_entry_of_an_int16_table(g):
    assert codes(g.input(i16(1 / 32768), [32700]).op("tanh"), i16(1 / 32768)) == [24927]


def test_a_steep_int16_function(g):
    value = g.input(i16(0.001), [124]).op("rsqrt")
    assert codes(value, i16(0.001)) == pytest.approx([2840], rel=0.01)


@pytest.mark.parametrize("form", BRANCHES)
def test_each_operand_of_a_branch_has_its_own_quantization(g, form):
    operands = [g.input(i8(0.1), [20]), g.input(i8(0.5), [20])]
    (value,) = branch(
        form,
        g.argument("i1", True),
        operands,
        lambda a, b: [(a + b).q(i8(0.1))],
        lambda a, b: [(a - b).q(i8(0.1))],
    )
    assert codes(value, i8(0.1), U55) == [120]


@pytest.mark.parametrize("form", LOOPS)
@pytest.mark.parametrize(("trips", "expected"), [(3, 20), (0, 5)])
def test_a_loop_whose_body_ends_at_another_scale(g, form, trips, expected):
    (value,) = repeat(form, trips, [g.input(i8(0.1), [10])], lambda x: [(x + 1.0).q(i8(0.2))])
    assert codes(value, i8(0.2), U55) == [expected]


def test_a_half_quantized_op_is_an_error_that_names_it_and_the_argument(g):
    g.output(g.input(i8(0.1), [1]) + g.argument("f32", [1.0]), i8(0.1))
    with pytest.raises(Error, match=r"graph\.mlir:\d+:\d+") as refusal:
        compile_source(g)
    assert "tosa.add" in str(refusal.value)
    assert "argument" in str(refusal.value)
