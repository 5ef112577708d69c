"""Layers and activations for the graph builder, spelled out as front ends write them in TOSA."""

import math

import numpy as np


def every_pair(graph, first, second):
    """Two inputs that broadcast to every pair of 8-bit codes, or to a sample of wider ones."""
    return (
        graph.input(first, spread(graph, first)[:, None]),
        graph.input(second, spread(graph, second)[None, :]),
    )


def spread(graph, quant, count=256):
    """Every code if there are few. Else the extremes, those around zero, and random ones."""
    first, last = quant.range
    if last - first < count:
        return quant.all_codes()
    near_zero = quant.zero_point + np.rint(np.outer([-1, 1], np.geomspace(0.4, last, 32))).ravel()
    chosen = [first, first + 1, last - 1, last, *np.clip(near_zero, first, last)]
    return np.append(chosen, graph.rng.integers(first, last, count - len(chosen))).astype(int)


def conv(x, weight, bias=(0.0,), kind="conv2d", pad=(0, 0, 0, 0), stride=(1, 1), dilation=(1, 1)):
    if kind == "transpose_conv2d":
        return x.op(kind, weight, bias, out_pad=pad, stride=stride)
    return x.op(kind, weight, bias, pad=pad, stride=stride, dilation=dilation)


def pool(x, kind, kernel, stride=(1, 1), pad=(0, 0, 0, 0)):
    return x.op(kind, kernel=kernel, stride=stride, pad=pad)


def linear(x, weight, bias=None):
    """`x` is rows by features and `weight` is outputs by features, as in PyTorch."""
    columns = weight.transpose(1, 0)
    product = x.reshape(1, *x.shape).op("matmul", columns.reshape(1, *columns.shape))
    product = product.reshape(*product.shape[1:])
    return product if bias is None else product + bias.reshape(1, -1)


def resize(x, mode, scale, offset=(0, 0), border=(0, 0)):
    return x.op("resize", *map(x.graph.shape, (scale, offset, border)), mode=mode)


def concat(parts, axis):
    return parts[0].op("concat", *parts[1:], axis=axis)


def softmax(x, axis):
    powers = (x - x.op("reduce_max", axis=axis)).op("exp")
    return powers / powers.sum(axis)


def log_softmax(x, axis):
    shifted = x - x.op("reduce_max", axis=axis)
    return shifted - shifted.op("exp").sum(axis).op("log")


def variance(x, *axes):
    centred = x - x.mean(*axes)
    return (centred * centred).mean(*axes)


def layer_norm(x, *axes, epsilon=1e-5):
    centred = x - x.mean(*axes)
    return centred * ((centred * centred).mean(*axes) + epsilon).op("rsqrt")


def rms_norm(x, *axes, epsilon=1e-6):
    return x * (x.op("pow", 2.0).mean(*axes) + epsilon).op("rsqrt")


def group_norm(x, groups):
    return layer_norm(x.reshape(x.shape[0], groups, -1), 2).reshape(*x.shape)


def hardsigmoid(x):
    return (x + 3.0).op("maximum", 0.0).op("minimum", 6.0) * (1 / 6)


def _gelu_by_tanh(x):
    inner = (x + x.op("pow", 3.0) * 0.044715) * math.sqrt(2 / math.pi)
    return x * 0.5 * (inner.op("tanh") + 1.0)


# Defined for every real number.
ACTIVATIONS = {
    "sigmoid": lambda x: x.op("sigmoid"),
    "tanh": lambda x: x.op("tanh"),
    "erf": lambda x: x.op("erf"),
    "exp": lambda x: x.op("exp"),
    "sin": lambda x: x.op("sin"),
    "cos": lambda x: x.op("cos"),
    "square": lambda x: x.op("pow", 2.0),
    "cube": lambda x: x.op("pow", 3.0),
    "gelu": lambda x: x * (((x * math.sqrt(0.5)).op("erf") + 1.0) * 0.5),
    "gelu_by_tanh": _gelu_by_tanh,
    "silu": lambda x: x * x.op("sigmoid"),
    "mish": lambda x: x * (x.op("exp") + 1.0).op("log").op("tanh"),
    "hardsigmoid": hardsigmoid,
    "hardswish": lambda x: x * hardsigmoid(x),
    "leaky_relu": lambda x: x.op("maximum", 0.0) + x.op("minimum", 0.0) * 0.01,
    "leaky_relu_by_select": lambda x: (x > 0.0).op("select", x, x * 0.2),
    "elu": lambda x: (x > 0.0).op("select", x, x.op("exp") - 1.0),
    "softsign": lambda x: x / (x.op("abs") + 1.0),
}

# Steep near zero, and defined only above it.
STEEP_FUNCTIONS = {
    "log": lambda x: x.op("log"),
    "rsqrt": lambda x: x.op("rsqrt"),
    "reciprocal": lambda x: x.op("reciprocal"),
    "sqrt": lambda x: x.op("pow", 0.5),
}
