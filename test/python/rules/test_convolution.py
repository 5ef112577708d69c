"""Convolutions of each kind."""

import numpy as np
import pytest

from support import U55, Graph, check, compile_source, i8, i16, i32, u8, u16
from support.layers import concat, conv

INPUTS = {
    "int8": i8(0.04, -13),
    "uint8": u8(0.04, 200),
    "int16": i16(0.0003),
    "int16_with_zero_point": u16(0.0003, 1234),
}
KINDS = ["conv2d", "depthwise_conv2d", "transpose_conv2d"]


def per_channel(g, channels, axis=0):
    return i8(g.rng.uniform(0.002, 0.02, channels), 0, (-127, 127), axis)


def weight_for(g, kind, quant=None):
    """From 4 channels to 8, per channel unless `quant` is given."""
    if kind != "depthwise_conv2d":
        return g.weight(quant or per_channel(g, 8), (8, 3, 3, 4))
    weight = g.weight(quant or per_channel(g, 8), (8, 1, 3, 3))
    return weight.transpose(2, 3, 0, 1).reshape(3, 3, 4, 2)


@pytest.mark.parametrize("source", INPUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_weight_and_bias(kind, source):
    g = Graph()
    quant = INPUTS[source]
    x = g.input(quant, (2, 6, 5, 4))
    channels = per_channel(g, 8)
    products = i32(np.array(channels.scale) * quant.scale, axis=0)
    for weight, bias in [
        (channels, g.weight(products, g.rng.integers(-9000, 9000, 8))),
        (channels, g.const(g.rng.normal(size=8))),
        (channels, g.const(g.rng.normal(size=8)).q(products)),
        (i8(0.01), g.const([0.0])),
        (i8(0.01, 17), g.const([0.77])),
        (u8(0.01, 120), g.weight(i8(0.05, 3), (8,))),
        (i8(0.1, 0, (-8, 7)), g.weight(i32(1e-9), (8,))),
        (i8(channels.scale, g.rng.integers(-20, 20, 8), axis=0), g.const([0.0])),
    ]:
        g.output(conv(x, weight_for(g, kind, weight), bias, kind, (1, 1, 1, 1)), quant.storage)
    check(g)


@pytest.mark.parametrize("source", INPUTS)
@pytest.mark.parametrize("kind", ["conv2d", "depthwise_conv2d"])
def test_strides_dilations_and_padding(kind, source):
    g = Graph()
    x = g.input(INPUTS[source], (1, 9, 11, 4))
    for geometry in [
        {"stride": (2, 2)},
        {"stride": (4, 1), "pad": (1, 1, 0, 2)},
        {"dilation": (2, 3), "pad": (2, 2, 3, 3)},
        {"stride": (2, 3), "dilation": (3, 1), "pad": (0, 2, 4, 0)},
    ]:
        value = conv(x, weight_for(g, kind), g.rng.normal(size=8), kind, **geometry)
        g.output(value, INPUTS[source].storage)
    check(g)


@pytest.mark.parametrize("source", INPUTS)
def test_transposed_strides_and_padding(source):
    g = Graph()
    x, kind = g.input(INPUTS[source], (1, 4, 5, 4)), "transpose_conv2d"
    for stride, pad in [((2, 2), (0, 0, 0, 0)), ((2, 2), (-1, 0, -1, 0)), ((4, 1), (-2, 1, 0, -1))]:
        value = conv(x, weight_for(g, kind), g.rng.normal(size=8), kind, pad, stride)
        g.output(value, INPUTS[source].storage)
    check(g)


@pytest.mark.parametrize("source", ["int8", "int16"])
def test_one_and_three_dimensions(source):
    g = Graph()
    quant = INPUTS[source]
    x = g.input(quant, (1, 4, 20)).reshape(1, 4, 20, 1).transpose(0, 2, 3, 1)
    weight = g.weight(per_channel(g, 6), (6, 4, 5)).reshape(6, 4, 5, 1).transpose(0, 2, 3, 1)
    value = conv(x, weight, g.rng.normal(size=6), pad=(2, 2, 0, 0))
    g.output(value.transpose(0, 3, 1, 2).reshape(1, 6, 20), quant.storage)
    x, weight = g.input(quant, (1, 4, 5, 5, 3)), g.weight(per_channel(g, 4), (4, 2, 3, 3, 3))
    value = conv(x, weight, g.rng.normal(size=4), "conv3d", (1,) * 6, (1, 2, 1), (1, 1, 1))
    g.output(value, quant.storage)
    check(g)


@pytest.mark.parametrize("source", ["int8", "int16"])
def test_groups(source):
    g = Graph()
    x, weight = g.input(INPUTS[source], (1, 5, 5, 6)), g.weight(per_channel(g, 12), (12, 3, 3, 2))
    bias = g.const(g.rng.normal(size=12))
    groups = [
        conv(
            x.slice((0, 0, 0, 2 * group), (1, 5, 5, 2)),
            weight.slice((4 * group, 0, 0, 0), (4, 3, 3, 2)),
            bias.slice((4 * group,), (4,)),
        )
        for group in range(3)
    ]
    g.output(concat(groups, 3).transpose(0, 3, 1, 2), INPUTS[source].storage)
    check(g)


@pytest.mark.parametrize("source", ["int8", "int16"])
def test_what_may_follow_before_the_quantize(source):
    g = Graph()
    quant = INPUTS[source]
    x, skip = g.input(quant, (1, 6, 6, 4)), g.input(quant, (1, 4, 4, 8))

    def layer():
        return conv(x, weight_for(g, "conv2d"), g.rng.normal(size=8))

    gains, shifts = g.rng.normal(size=(2, 1, 1, 1, 8))
    for value in (
        layer().relu(),
        layer().op("maximum", 0.0).op("minimum", 6.0),
        layer() * gains + shifts,
        (layer() + skip).relu(),
        layer() + layer(),
        layer().mean(1, 2),
        layer().op("max_pool2d", kernel=(2, 2), stride=(2, 2), pad=(0, 0, 0, 0)),
        layer().reshape(1, -1),
        (layer() * 0.1).op("sigmoid"),
    ):
        g.output(value, quant.storage)
    g.output(layer().relu(), i8(0.1, 20))
    g.output(layer(), i16(g.rng.uniform(0.001, 0.002, 8), axis=3))
    g.output(layer(), i8([0.1, 0.2, 0.3, 0.4], [1, 2, 3, 4], axis=1))
    check(g)


@pytest.mark.parametrize("storage", ["i8", "i16"])
def test_what_may_follow_after_the_quantize(storage):
    """Each of these is tempting to fold into the convolution's own rescale."""
    g = Graph()
    x = g.input(i8(0.04, -13), (1, 8, 8, 4)).q(storage)
    for follow in (lambda y: y, lambda y: y * 0.3, lambda y: y + 1.7, lambda y: -y.relu()):
        for inner in (storage, i8(0.02, 5), i8(2.0)):
            y = conv(x, weight_for(g, "conv2d"), g.rng.normal(size=8)).q(inner)
            g.output(follow(y), storage)
    check(g)


@pytest.mark.parametrize("source", ["int8", "int16"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_dead_channel_whose_bias_does_not_fit_the_accumulator(kind, source):
    g = Graph()
    x = g.input(INPUTS[source], (1, 5, 5, 4))
    weight = weight_for(g, kind, i8([0.01, 1e-7, 1e-9, 1e-12, 1e-20, 0.01, 0.01, 1e-8], axis=0))
    bias = [0.3, 1.0, -2.0, 3.0, -4.0, 1e9, -1e9, 0.0]
    for result in (i8(0.1, 3), i16(0.001)):
        g.output(conv(x, weight, bias, kind), result)
    check(g)


@pytest.mark.parametrize("storage", [i8, i16])
def test_a_float_bias_between_accumulator_steps(storage):
    g = Graph()
    x = g.input(storage(1.0), g.rng.integers(-3, 4, (1, 8, 8, 2)))
    weight = g.weight(i8(1.0), g.rng.integers(-2, 3, (4, 1, 1, 2)))
    for scale in (1.0, 0.13, 1e-3, 1e-9):
        g.output(conv(x, weight, [0.25, -0.4, 0.499, 1e-3]), storage(scale))
    check(g)


@pytest.mark.parametrize("source", INPUTS)
def test_inputs_that_drive_the_accumulator_to_its_extremes(source):
    g = Graph()
    quant = INPUTS[source]
    signs = g.rng.integers(0, 2, (1, 3, 3, 512))
    x = g.input(quant, np.take(quant.range, np.vstack([signs, 1 - signs])))
    weight = g.weight(i8(0.01), np.take([-128, 127], np.vstack([signs, 1 - signs])))
    for result in ("i8", "i16", i8(1e-4), i16(1e-6), i8(1e9)):
        g.output(conv(x, weight, [0.5, -0.5]), result)
    check(g)


@pytest.mark.parametrize("kind", ["conv2d", "depthwise_conv2d"])
def test_per_channel_activations(kind):
    g = Graph()
    x = g.input(i8([0.01, 0.03, 0.002, 0.05], [3, -128, 0, 90], axis=3), (1, 5, 5, 4))
    g.output(conv(x, weight_for(g, kind), g.rng.normal(size=8), kind, (1, 1, 1, 1)), "i8")
    check(g)


def test_weights_as_floats_under_a_quantize_or_as_an_input():
    g = Graph()
    x = g.input(INPUTS["int8"], (1, 5, 5, 4))
    g.output(conv(x, g.const(g.rng.normal(size=(8, 3, 3, 4))).q(per_channel(g, 8))), "i8")
    check(g)
    g.output(conv(x, g.input(i8(0.01, 4), (8, 3, 3, 4)), g.rng.normal(size=8)), "i8")
    check(g, refused_on=U55)


@pytest.mark.parametrize("storage", ["i8", "i16"])
def test_a_residual_block_in_channels_first_keeps_only_the_outer_transposes(storage):
    g = Graph()

    def layer(x):
        weight = g.weight(per_channel(g, 8), (8, 8, 3, 3)).transpose(0, 2, 3, 1)
        y = conv(x.transpose(0, 2, 3, 1), weight, g.rng.normal(size=8), pad=(1, 1, 1, 1))
        return y.transpose(0, 3, 1, 2)

    stem = layer(g.input(INPUTS["int8"], (1, 8, 6, 5)).q(storage)).relu().q(storage)
    branch = layer(layer(stem).relu().q(storage)).q(storage)
    g.output(layer((stem + branch).relu().q(storage)), storage)
    check(g)
    assert compile_source(g).mlir.count("tosa.transpose ") <= 2
