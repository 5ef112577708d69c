"""Softmax, norms, variance and division: float stretches with no quantize inside."""

import numpy as np
import pytest

from support import Graph, check, compile_source, i8, i16, i32, u8
from support.layers import (
    every_pair,
    group_norm,
    layer_norm,
    log_softmax,
    rms_norm,
    softmax,
    variance,
)

PROBABILITY = i8(1 / 256, -128)


def telling_rows(g, quant, length):
    """Random rows, and the flat, spiked and nearly flat ones that strain a working scale."""
    first, last = quant.range
    zero = quant.zero_point
    rows = [g.codes(quant, (length,)) for _ in range(6)]
    for base in (first, zero, (zero + last) // 2, last):
        rows.append(np.full(length, base))
        rows += [np.where(np.arange(length) == 0, spike, base) for spike in (first, last, base + 1)]
        rows += [base + g.rng.integers(-width, width + 1, length) for width in (1, 3, 20, 300)]
    rows.append(np.where(np.arange(length) % 2, first, last))
    for drop in np.geomspace(2, last - first, 12):
        rows.append(np.where(np.arange(length) == 0, last, last - int(drop)))
    return g.input(quant, np.clip(rows, first, last))


@pytest.mark.parametrize("length", [1, 2, 10, 64, 1000])
@pytest.mark.parametrize("quant", [i8(0.08, 11), i16(0.0005)], ids=str)
def test_softmax(quant, length):
    g = Graph()
    value = softmax(telling_rows(g, quant, length), 1)
    g.output(value, PROBABILITY)
    g.output(value, i16(1 / 32767))
    check(g)


@pytest.mark.parametrize(
    "quant", [i8(1e-5), i8(0.004, -128), u8(1.0, 100), i8(1e4), i16(1e-6), i16(0.05)], ids=str
)
def test_softmax_at_any_input_scale(quant):
    g = Graph()
    g.output(softmax(telling_rows(g, quant, 48), 1), PROBABILITY)
    check(g)


@pytest.mark.parametrize("largest", [0.2, 0.01])
def test_softmax_whose_result_is_scaled_for_small_probabilities(largest):
    g = Graph()
    g.output(softmax(telling_rows(g, i8(0.02, 5), 197), 1), i8(largest / 255, -128))
    check(g)


def test_softmax_on_any_axis():
    g = Graph()
    x = g.input(i8(0.03, 11), (2, 5, 6, 7))
    for axis in range(4):
        g.output(softmax(x, axis), u8(1 / 255))
    g.output(softmax(x * 0.125, 3), "i8")
    g.output(softmax(x * -2.0, 3), "i8")
    check(g)


@pytest.mark.parametrize("quant", [i8(0.08, 11), i16(0.0005)], ids=str)
@pytest.mark.parametrize("masked", [-100.0, -1e4, -1e9, -3.4e38, -np.inf])
def test_softmax_with_a_constant_mask(masked, quant):
    g = Graph()
    x = g.input(quant, (3, 16, 16))
    causal = np.tri(16, dtype=bool)[None]
    g.output(softmax(x * 0.35 + np.where(causal, 0.0, masked), 2), PROBABILITY)
    g.output(softmax(g.const(causal, "i1").op("select", x, masked), 2), PROBABILITY)
    check(g)


@pytest.mark.parametrize("quant", [i8(0.08, 11), i16(0.0005)], ids=str)
@pytest.mark.parametrize("masked", [-1e4, -3.4e38])
@pytest.mark.parametrize("form", ["quantized", "boolean", "arithmetic", "integer"])
def test_softmax_with_a_mask_that_is_an_input(form, masked, quant):
    g = Graph()
    x = g.input(quant, (4, 8, 16))
    keep = np.arange(16) < np.reshape([1, 5, 12, 16], (4, 1, 1))
    if form == "quantized":
        scores = x + g.input(i8(-masked / 255, 127), np.where(keep, 127, -128))
    elif form == "boolean":
        scores = x + g.argument("i8", keep).cast("i1").op("select", 0.0, masked)
    elif form == "integer":
        scores = x + (1.0 - g.input(i32(1.0), keep)) * masked
    else:
        scores = x + (1.0 - g.argument("i8", keep).cast("i1").cast("f32")) * masked
    g.output(softmax(scores, 2), PROBABILITY)
    check(g)


@pytest.mark.parametrize("length", [49, 128, 512])
def test_softmax_of_long_rows_with_a_bias_or_a_mask(length):
    g = Graph()
    x = telling_rows(g, i8(0.07, 5), length)
    mask = g.input(i8(1.0), g.rng.random((1, length)) < 0.3)
    for added in (g.rng.normal(size=(1, length)), mask * -1e9, mask * -100.0):
        g.output(softmax(x + added, 1), PROBABILITY)
    check(g)


@pytest.mark.parametrize("groups", [1, 4, 32])
@pytest.mark.parametrize("quant", [i8(0.04, -20), i16(0.0003)], ids=str)
def test_group_norm_stays_channels_last(quant, groups):
    g = Graph()
    gain, shift = g.rng.normal(1, 0.3, (2, 1, 32, 1, 1))
    for shape in [(1, 23, 24, 32), (2, 5, 3, 32)]:
        value = group_norm(g.input(quant, shape).transpose(0, 3, 1, 2), groups)
        g.output((value * gain + shift).transpose(0, 2, 3, 1), quant.storage)
    assert "tosa.transpose" not in compile_source(g).mlir
    check(g)


@pytest.mark.parametrize("quant", [i8(0.04, -20), i16(0.0003)], ids=str)
def test_a_norm_of_few_long_rows(quant):
    g = Graph()
    for shape in [(2, 6000), (1, 4099)]:
        g.output(layer_norm(g.input(quant, shape), 1), quant.storage)
    check(g)


def test_softmax_with_an_additive_bias():
    g = Graph()
    x = g.input(i8(0.05, 11), (4, 8, 16))
    g.output(softmax(x + g.rng.normal(size=(1, 8, 16)), 2), PROBABILITY)
    g.output(softmax(x + g.input(i8(0.031, -4), (4, 1, 16)), 2), PROBABILITY)
    check(g)


@pytest.mark.parametrize("quant", [i8(0.08, 11), i16(0.0005)], ids=str)
@pytest.mark.parametrize("length", [12, 1000])
def test_log_softmax(quant, length):
    g = Graph()
    value = log_softmax(telling_rows(g, quant, length), 1)
    g.output(value, "i8")
    g.output(value, "i16")
    check(g)


@pytest.mark.parametrize("length", [2, 7, 64, 768])
@pytest.mark.parametrize("quant", [i8(0.04, -20), i16(0.0003)], ids=str)
@pytest.mark.parametrize("norm", [layer_norm, rms_norm])
def test_norms(norm, quant, length):
    g = Graph()
    value = norm(telling_rows(g, quant, length), 1)
    g.output(value, i8(0.03, 4))
    value = value * g.rng.normal(1, 0.5, (1, length)) + g.rng.normal(size=(1, length))
    g.output(value, "i8")
    g.output(value, "i16")
    check(g)


@pytest.mark.parametrize("length", [8, 40, 100, 128, 129, 2048, 8192])
def test_norms_of_bytes_at_the_limits_of_their_narrow_forms(length):
    g = Graph()
    x = telling_rows(g, i8(0.04, -128), length)
    for norm in (layer_norm, rms_norm):
        g.output(norm(x, 1, epsilon=1e-9), i8(0.03, 4))
        value = norm(x, 1) * g.rng.normal(1, 0.5, (1, length)) + g.rng.normal(size=(1, length))
        g.output(value, i8(0.06, -9))
    check(g, targets=["ethos-u55", "ethos-u85"])


@pytest.mark.parametrize("largest", [1.0, 0.02])
@pytest.mark.parametrize("length", [197, 1500])
def test_softmax_of_long_rows_of_bytes(length, largest):
    g = Graph()
    for quant in (i8(0.11, 5), i8(0.004)):
        g.output(softmax(telling_rows(g, quant, length), 1), i8(largest / 255, -128))
    check(g)


@pytest.mark.parametrize("epsilon", [1e-12, 1e-5, 1.0])
@pytest.mark.parametrize("quant", [i8(1e-4, 3), u8(30.0, 9), i16(1e-6), i16(0.02)], ids=str)
def test_layer_norm_at_any_scale_and_epsilon(quant, epsilon):
    g = Graph()
    g.output(layer_norm(telling_rows(g, quant, 96), 1, epsilon=epsilon), "i8")
    check(g)


@pytest.mark.parametrize("quant", [i8(0.04, -20), i16(0.0003)], ids=str)
def test_norms_over_several_axes_and_groups(quant):
    g = Graph()
    x = g.input(quant, (2, 8, 5, 6))
    gain, shift = g.weight(i8(0.01), (1, 8, 1, 1)), g.weight(i16(0.0001), (1, 8, 1, 1))
    for value in (layer_norm(x, 1), layer_norm(x, 2, 3), layer_norm(x, 1, 2, 3), group_norm(x, 4)):
        g.output(value * gain + shift, "i8")
    check(g)


@pytest.mark.parametrize("quant", [i8(0.04, -20), i16(0.0003)], ids=str)
def test_layer_norm_of_an_unquantized_residual_sum(quant):
    g = Graph()
    g.output(layer_norm(g.input(quant, (8, 64)) + g.input(i8(0.03, 7), (8, 64)), 1), "i8")
    check(g)


@pytest.mark.parametrize("quant", [i8(0.04, -20), i16(0.0003)], ids=str)
def test_dividing_by_the_euclidean_norm(quant):
    g = Graph()
    x = telling_rows(g, quant, 32)
    g.output(x / (x * x).sum(1).op("pow", 0.5).op("maximum", 1e-12), i8(1 / 128))
    check(g)


@pytest.mark.parametrize("length", [3, 64, 1000])
@pytest.mark.parametrize("quant", [i8(0.04, -20), i16(0.0003)], ids=str)
def test_variance(quant, length):
    g = Graph()
    x = telling_rows(g, quant, length)
    g.output(variance(x, 1), "i8")
    g.output(variance(x, 1), "i16")
    g.output(variance(x, 1), i8(quant.scale**2 * 50, -128))
    g.output((x * x).mean(1) - x.mean(1) * x.mean(1), "i8")
    check(g)


@pytest.mark.parametrize(
    ("dividend", "divisor", "result"),
    [
        (i8(0.0431, -3), i8(0.0337, 11), i8(0.05, 2)),
        (i8(0.0431, -3), i8(0.02, -128), i8(2.0)),
        (u8(0.0431, 100), u8(7.0), i8(0.0002)),
        (i8(0.0431, -3), i8(0.0337, 11), i16(0.001)),
        (i16(0.000431), i16(0.000337), i16(0.001)),
        (i16(0.000431), i16(0.000337), i8(0.05)),
    ],
    ids=str,
)
def test_division(dividend, divisor, result):
    g = Graph()
    x, y = every_pair(g, dividend, divisor)
    g.output(x / y, result)
    g.output(x / g.const([[3.0, -0.7]]), result)
    # The same with no divisor that is shared, and with one that is tiled.
    g.output(g.input(dividend, (4096,)) / g.input(divisor, (4096,)), result)
    g.output(x.tile(1, 256) / y.tile(256, 1), result)
    check(g)


@pytest.mark.parametrize("storage", ["i8", "i16"])
def test_softmax_and_layer_norm_quantized_at_each_step(storage):
    g = Graph()
    x = g.input(i8(0.04, 5), (16, 32)).q(storage)
    powers = (x - x.op("reduce_max", axis=1).q(storage)).q(storage).op("exp").q(storage)
    g.output(powers * powers.sum(1).q(storage).op("reciprocal").q(storage), storage)
    centred = (x - x.mean(1).q(storage)).q(storage)
    spread = ((centred * centred).q(storage).mean(1).q(storage) + 1e-5).q(storage)
    g.output(centred * spread.op("rsqrt").q(storage), storage)
    check(g)


def test_a_masked_mean_whose_count_is_kept_above_zero():
    g = Graph()
    x = g.input(i8(0.04, -20), (16, 8))
    flags = g.rng.integers(0, 2, (16, 8))
    flags[0] = 0
    mask = g.input(i8(1.0), flags)
    g.output((x * mask).sum(1) / mask.sum(1).op("maximum", 1e-9), i8(0.03, 4))
    check(g)


@pytest.mark.parametrize("quant", [i8(0.04, -20), i16(0.0003)], ids=str)
def test_standard_deviation(quant):
    g = Graph()
    g.output(variance(telling_rows(g, quant, 8), 1).op("pow", 0.5), quant.storage)
    check(g)
