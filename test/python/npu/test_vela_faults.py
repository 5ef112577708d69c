"""Each fault of Vela that we work around: shown on plain integer TOSA, and gone once compiled.

When a new Vela fails the first half of a test here, that workaround can go.
"""

import numpy as np
import pytest

from support import compile_source
from support.integer_graph import Block, limits
from support.npu import NpuMismatch, assert_same_on_npu, reference_codes
from tosa_rescale.arm.vela_settings import choose_settings
from tosa_rescale.errors import Error

U55, U85 = "ethos-u55-32", "ethos-u85-256"
ONE = (1 << 30, 30)
FAULTS = []


def fault(*accelerators):
    def register(build):
        FAULTS.extend(pytest.param(build, x, id=f"{build.__name__}-{x}") for x in accelerators)
        return build

    return register


def random_codes(shape, bits, seed=0):
    low, high = limits(bits)
    return np.random.default_rng(seed).integers(low, high + 1, shape)


def widen(b, x, gain=1):
    return b.rescale(x, gain << 20, 20, 32)


def table(b, x, seed=0):
    entries = random_codes(256, 8, seed) if x.bits == 8 else random_codes(513, 15, seed)
    return b.op("table", x, b.const(entries, x.bits), shape=x.shape, bits=x.bits**2 // 8)


def transpose(b, x, *axes):
    perms = f"array<i32: {', '.join(map(str, axes))}>"
    return b.op("transpose", x, shape=[x.shape[axis] for axis in axes], perms=perms)


def part(b, x, start, size):
    return b.op("slice", x, b.shape(start), b.shape(size), shape=size)


def conv(b, x, kernel=1, bias=0, zero_point=0, weight_zero_point=0, stride=1):
    n, height, width, depth = x.shape
    channels = 4
    sums = b.op(
        "conv2d",
        x,
        b.const(random_codes((channels, kernel, kernel, depth), 8), 8),
        b.const([bias] * channels, 32 if x.bits == 8 else 48),
        b.const(zero_point, x.bits),
        b.const(weight_zero_point, 8),
        shape=(n, (height - kernel) // stride + 1, (width - kernel) // stride + 1, channels),
        bits=32 if x.bits == 8 else 48,
        pad=(0, 0, 0, 0),
        stride=(stride, stride),
        dilation=(1, 1),
        acc_type="i32" if x.bits == 8 else "i48",
    )
    return b.rescale(sums, 12345, 22, x.bits)


def max_pool(b, x):
    n, height, width, depth = x.shape
    window = {"kernel": (2, 2), "stride": (2, 2), "pad": (0, 0, 0, 0)}
    return b.op("max_pool2d", x, shape=(n, height // 2, width // 2, depth), **window)


@fault(U55)
def unequal_gains(b):
    x, y = b.argument((4, 8), 8), b.argument((4, 8), 8)
    return [b.rescale(b.op("add", widen(b, x, 2), widen(b, y)), 1 << 30, 32, 8)]


@fault(U55)
def lost_slice(b):
    return [widen(b, part(b, b.argument((4, 8), 8), (3, 0), (1, 8)), 3)]


@fault(U85)
def clipped_widening(b):
    return [b.rescale(max_pool(b, b.argument((1, 4, 4, 4), 8)), 200 << 22, 22, 16)]


@fault(U55)
def double_rounding(b):
    x = widen(b, b.argument((64,), 8))
    return [b.op("mul", x, b.like(x, 1301505241), b.const(32, 8))]


@fault(U55, U85)
def dropped_zero_point(b):
    x, amounts = b.argument((1, 4, 4, 4), 8), b.shape([0, 0, 1, 1, 1, 1, 0, 0])
    padded = b.op("pad", x, amounts, b.const(0, 8), shape=(1, 6, 6, 4))
    return [conv(b, padded, 3, zero_point=-128)]


@fault(U55, U85)
def dropped_input(b):
    x, _, y = (b.argument((8,), 32) for _ in range(3))
    return [b.op("maximum", x, y)]


@fault(U55, U85)
def dropped_result(b):
    image = b.reshape(table(b, b.argument((5, 2), 8)), (1, 5, 2))
    return [image, transpose(b, image, 0, 2, 1)]


@fault(U85)
def scaled_tile(b):
    tiled = b.op("tile", b.bounded(b.argument((1, 1), 32), 9, 99), b.shape([2, 3]), shape=(2, 3))
    parts = b.rescale(tiled, *ONE, 8), b.argument((2, 3), 8)
    return [b.op("concat", *parts, axis=1, shape=(2, 6))]


@fault(U85)
def undersized_bricks(b):
    other, x = b.argument((64,), 16), widen(b, b.argument((8, 30), 8))
    sums = b.rescale(b.op("reduce_sum", x, axis=0, shape=(1, 30)), 1 << 30, 33, 8)
    return [widen(b, other), b.op("reduce_max", sums, axis=1, shape=(1, 1))]


@fault(U55)
def sliced_high_rank(b):
    x = b.reshape(
        part(b, b.argument((3, 4, 6, 8), 32), (1, 0, 0, 0), (2, 4, 6, 8)), (1, 2, 4, 6, 8)
    )
    return [b.op("maximum", x, b.like(x, 0))]


@fault(U55)
def result_of_transposes_that_cancel(b):
    x = b.argument((1, 7, 7, 8), 8)
    return [b.op("identity", x), transpose(b, transpose(b, x, 0, 2, 1, 3), 0, 2, 1, 3)]


@fault(U85)
def shared_carriers(b):
    def halve_and_add(body, total, step):
        halves = [body.rescale(x, 1 << 30, 31, 32) for x in (total, step)]
        return [body.rescale(body.op("add", *halves), 1 << 30, 31, 8), step]

    x = table(b, b.argument((24,), 8))
    return b.repeat(b.const(3, 32), [x, x], halve_and_add)[:1]


@fault(U85)
def sliced_sum(b):
    x = part(b, b.argument((1, 8, 2, 8), 16), (0, 3, 1, 5), (1, 5, 1, 3))
    return [b.op("reduce_sum", widen(b, x), axis=3, shape=(1, 5, 1, 1))]


@fault(U55, U85)
def clipped_sign_flip(b):
    codes = conv(b, b.argument((1, 4, 4, 4), 8))
    return [b.rescale(codes, *ONE, 8, (0, -128), output_unsigned=True)]


@fault(U55)
def saturating_cast(b):
    return [b.op("cast", b.argument((64,), 16), bits=8)]


@fault(U55)
def mixed_shapes(b):
    x = b.rescale(b.bounded(b.argument((3, 12, 8), 32), -(2**27), 2**27), 2109874523, 44, 16)
    views = widen(b, x), b.reshape(widen(b, x), (288,))
    return [
        b.op("sub", view, widen(b, b.const(np.full([1] * len(view.shape), 9), 16)))
        for view in views
    ]


@fault(U55)
def reshaped_minimum(b):
    least = b.op("reduce_min", b.argument((2, 4, 6, 8), 8), axis=1, shape=(2, 1, 6, 8))
    return [b.reshape(least, (2, 48))]


@fault(U85)
def reshaped_operand_of_a_select(b):
    x, y, z = (b.argument(shape, 32) for shape in [(2, 4, 6), (1, 4, 1), (2, 1, 6)])
    return [b.reshape(x, (1, 8, 6)), b.op("select", b.op("greater", y, z, bits=1), x, z, bits=32)]


@fault(U55)
def scalar_of_high_rank(b):
    x = widen(b, b.argument((2, 3, 2, 3, 4), 8))
    return [b.op("sub", b.like(x, 9), x)]


@fault(U55, U85)
def sliced_decomposition(b):
    x = part(b, b.argument((3, 6, 7), 8), (1, 1, 2), (2, 4, 4))
    return [b.op("reduce_max", x, axis=2, shape=(2, 4, 1))]


@fault(U85)
def converted_boolean(b):
    x, y = b.argument((16,), 32), b.argument((16,), 32)
    is_greater = b.op("greater", x, y, bits=1)
    return [is_greater, b.op("select", is_greater, x, y, bits=32)]


@fault(U85)
def two_tables_in_a_chain(b):
    first = b.rescale(table(b, b.argument((64,), 16)), 1 << 30, 37, 16)
    product = b.op("mul", widen(b, first), widen(b, b.argument((64,), 16)), b.const(0, 8))
    return [table(b, b.rescale(product, 1 << 30, 44, 16), seed=1)]


@fault("ethos-u85-2048")
def reversed_channels(b):
    y = conv(b, b.argument((1, 3, 6, 3), 8), 3, stride=3)
    return [b.op("reverse", y, axis=3, shape=y.shape)]


@fault(U85)
def chained_unary(b):
    x = b.argument((1, 4), 32)
    return [b.op("concat", x, b.op("abs", b.bounded(x, -99, 99)), axis=0, shape=(2, 4))]


@fault(U55)
def table_across_a_transpose(b):
    x, y = b.argument((1, 4, 5, 8), 8), b.argument((1, 11, 3, 8), 8)
    return [table(b, x), transpose(b, table(b, y), 0, 2, 1, 3)]


@fault(U55)
def table_in_a_transpose(b):
    return [table(b, transpose(b, b.argument((1, 4, 5, 8), 8), 0, 3, 1, 2))]


@fault(U55, U85)
def shared_bias(b):
    x = b.argument((1, 4, 4, 4), 8)
    return [conv(b, x, bias=bias) for bias in (5000, 0, -7000)]


@fault(U55, U85)
def shared_bias_in_int16(b):
    x = b.argument((1, 4, 4, 4), 16)
    return [conv(b, x, bias=bias) for bias in (0, 500000, -700000)]


@fault(U55, U85)
def shared_weight_zero_point(b):
    x = b.argument((1, 4, 4, 4), 8)
    return [conv(b, x, weight_zero_point=zero_point) for zero_point in (0, 9)]


@fault(U85)
def long_gather(b):
    values, rows = b.argument((1, 100, 1), 8), b.bounded(b.argument((1, 65536), 32), 0, 99)
    return [b.op("gather", values, rows, shape=(1, 65536, 1))]


@pytest.mark.parametrize(("build", "accelerator"), FAULTS)
def test_fault_is_in_vela_and_not_in_what_we_compile(build, accelerator):
    b = Block()
    source, settings = b.module(build(b)), choose_settings(accelerator)
    inputs = [
        random_codes(x.shape, x.bits, seed).astype(f"i{x.bits // 8}")
        for seed, x in enumerate(b.arguments)
    ]
    plain = compile_source(source, "tosa")
    runs = [(inputs, reference_codes(plain, inputs))]
    with pytest.raises((NpuMismatch, Error)):
        assert_same_on_npu(plain, runs, settings)
    assert_same_on_npu(compile_source(source, accelerator.rpartition("-")[0]), runs, settings)
