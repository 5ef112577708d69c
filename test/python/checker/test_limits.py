"""The checker and the reference model draw each limit at the same place.

Each case builds its graph twice: at the last value that is safe, and one step past it. It returns
the result, and the input that comes nearest to breaking the rule.
"""

import numpy as np
import pytest

import tosa_rescale
from support.integer_graph import Block, is_proven, limits

LOW, HIGH = limits(32)


def _int32_within(block, low, high, shape=(1,)):
    return block.bounded(block.argument(shape, 32), low, high)


def add(block, past):
    x = _int32_within(block, 0, HIGH - 5 + past)
    return block.op("add", x, block.like(x, 5)), [HIGH]


def sub(block, past):
    x = _int32_within(block, LOW + 5 - past, 0)
    return block.op("sub", x, block.like(x, 5)), [LOW]


def absolute(block, past):
    return block.op("abs", _int32_within(block, LOW + 1 - past, 0)), [LOW]


def negate(block, past):
    x = _int32_within(block, LOW + 1 - past, 0)
    return block.op("negate", x, block.like(x, 0), block.like(x, 0)), [LOW]


def shifted_square(block, past):
    x = _int32_within(block, 0, 65535 + past)
    return block.op("mul", x, x, block.const(1, 8)), [HIGH]


def divide_by_zero(block, past):
    x = _int32_within(block, 1 - past, 9)
    return block.op("intdiv", block.like(x, 7), x), [LOW]


def divide_the_minimum(block, past):
    x = _int32_within(block, LOW + 1 - past, 0)
    return block.op("intdiv", x, block.like(x, -1)), [LOW]


def left_shift(block, past):
    x = _int32_within(block, 0, 31 + past)
    return block.op("logical_left_shift", x, x), [HIGH]


def right_shift(block, past):
    x = _int32_within(block, -past, 31)
    return block.op("arithmetic_right_shift", x, x, round=True), [LOW]


def rescale_above(block, past):
    return block.rescale(_int32_within(block, 0, 511 + past), 1 << 30, 10, 8), [HIGH]


def rescale_below(block, past):
    return block.rescale(_int32_within(block, -512 - past, 0), 1 << 30, 10, 8), [LOW]


def rescale_with_a_zero_point(block, past):
    return block.rescale(block.argument((1,), 8), 1 << 30, 8, 32, zeros=(-past, 0)), [127]


def rescale_per_channel(block, past):
    x = _int32_within(block, 0, 100, (1, 2))
    x = block.op("add", x, block.const([[1 << 20, 411 + past]], 32))
    return block.rescale(x, [1 << 30] * 2, [30, 10], 8), [[HIGH, HIGH]]


def rescale_with_16_bits(block, past):
    x = _int32_within(block, 0, (1 << 19) - 1 + past)
    return block.rescale(x, 1 << 14, 2, 32, scale32=False), [HIGH]


def rescale_shift(block, past):
    return block.rescale(block.argument((1,), 8), 1 << 30, 62 + past, 8), [1]


def long_sum(block, past):
    count = 65538 + past
    x = block.op("cast", block.argument((count,), 16), bits=32)
    x = block.bounded(x, 0, 32767)
    return block.op("reduce_sum", x, shape=(1,), axis=0), np.full(count, 32767)


def partial_sum(block, past):
    x = block.op("add", _int32_within(block, 0, 1), block.const([HIGH - 2, past, -9], 32))
    return block.op("reduce_sum", x, shape=(1,), axis=0), [1]


def convolution_bias(block, past):
    x = block.argument((1, 1, 1, 2), 8)
    weights = block.const([[[[100, -50]]], [[[127, 127]]]], 8)
    bias = block.const([HIGH - 100 * 127 - 50 * 128 + past, 0], 32)
    window = {"pad": (0, 0, 0, 0), "stride": (1, 1), "dilation": (1, 1), "acc_type": "i32"}
    zero = block.const(0, 8)
    result = block.op("conv2d", x, weights, bias, zero, zero, shape=x.shape, bits=32, **window)
    return result, [[[[127, -128]]]]


def table_slope(block, past):
    entries = np.full(513, -1)
    entries[300:] = 32766 + past
    x = block.argument((1,), 16)
    result = block.op("table", x, block.const(entries, 16), shape=(1,), bits=32)
    return result, [299 * 128 - 32768]


def gather_index(block, past):
    indices = _int32_within(block, 0, 2 + past, (1, 1))
    table = block.const([[[1], [2], [3]]], 8)
    return block.op("gather", table, indices, shape=(1, 1, 1)), [[HIGH]]


def loop_accumulator(block, past):
    trips = _int32_within(block, 0, 7 + past)
    (total,) = block.repeat(
        trips, [block.like(trips, 0)], lambda body, x: [body.op("add", x, body.like(x, 1 << 28))]
    )
    return total, [HIGH]


def kernel_at_level_8k(block, past):
    x = block.argument((1, 1, 8192 + past, 1), 8)
    window = {"kernel": x.shape[1:3], "stride": (1, 1), "pad": (0, 0, 0, 0)}
    return block.op("max_pool2d", x, shape=(1, 1, 1, 1), **window), np.zeros(x.shape, int)


CASES = [
    *[add, sub, absolute, negate, shifted_square, divide_by_zero, divide_the_minimum],
    *[left_shift, right_shift, rescale_above, rescale_below, rescale_with_a_zero_point],
    *[rescale_per_channel, rescale_with_16_bits, rescale_shift, long_sum, partial_sum],
    *[convolution_bias, table_slope, gather_index, loop_accumulator, kernel_at_level_8k],
]


def _build(case, past):
    block = Block()
    result, worst_input = case(block, past)
    return block.module([result]), np.array(worst_input)


@pytest.mark.parametrize("case", CASES)
def test_the_last_safe_graph_is_proven_and_runs(case):
    text, worst_input = _build(case, past=0)
    assert is_proven(text)
    assert len(tosa_rescale.run_tosa(text.encode(), worst_input)) == 1


@pytest.mark.parametrize("case", CASES)
def test_the_next_graph_is_rejected(case):
    assert not is_proven(_build(case, past=1)[0])


def test_a_bias_that_overflows_wraps_on_the_reference_model():
    """The specification makes it unpredictable, but the model does not check this addition."""
    text, worst_input = _build(convolution_bias, past=1)
    assert tosa_rescale.run_tosa(text.encode(), worst_input)[0].flat[0] == LOW


@pytest.mark.parametrize("case", [case for case in CASES if case is not convolution_bias])
def test_the_reference_model_finds_the_next_graph_unpredictable(case):
    text, worst_input = _build(case, past=1)
    with pytest.raises(tosa_rescale.RunError, match="unpredictable"):
        tosa_rescale.run_tosa(text.encode(), worst_input)
