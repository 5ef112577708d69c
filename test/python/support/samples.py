"""A small graph of each op family, for tests of what surrounds the rules."""

from functools import partial

from . import layers
from .graph import Graph
from .quantization import calibrate, i8, u8
from .regions import BRANCHES, LOOPS, branch, repeat

SHAPE = (1, 8, 8, 16)


def _graph(storage, build):
    g = Graph()
    x, y = (g.input(calibrate(extremes, storage), SHAPE) for extremes in ([-5, 4], [-2, 3.3]))
    for value in build(g, x, y):
        g.output(value, storage if value.element == "f32" else None)
    return g


def _arithmetic(g, x, y):
    binary = [x.op(op, y) for op in ("add", "sub", "mul", "maximum", "minimum")]
    offsets = g.rng.normal(size=(1, 1, 1, 16))
    return [*binary, x + x, x + offsets, x * offsets, x * y + x, x.op("abs"), -x, x.relu()]


def _edges(g, x, y):
    tiny = g.input(i8(1e-8), SHAPE)
    channels = [g.input(i8(g.rng.uniform(0.01, 0.1, SHAPE[a]), 3, axis=a), SHAPE) for a in (1, 3)]
    unsigned = (g.input(u8(0.1, 130), SHAPE) + y).q(u8(0.1, 3))
    return [x + tiny, x.op("maximum", tiny), x.q(i8(1e-12)), unsigned, *channels]


def _reductions(g, x, y):
    extremes = [x.op(op, axis=axis) for op in ("reduce_max", "reduce_min") for axis in (1, 3)]
    return [x.sum(3), x.mean(1, 2), x.sum(0, 1, 2, 3), *extremes, x.op("argmax", axis=3)]


def _tables(g, x, y):
    return [layers.ACTIVATIONS["gelu"](x), layers.ACTIVATIONS["elu"](x), y.op("abs").op("rsqrt")]


def _normalizations(g, x, y):
    whole = (layers.softmax, layers.layer_norm, layers.rms_norm, layers.variance)
    return [*(layer(x, 3) for layer in whole), x / y]


def _convolutions(g, x, y):
    per_channel, bias = i8(g.rng.uniform(0.002, 0.02, 16), axis=0), g.rng.normal(size=16)
    weight = g.weight(per_channel, (16, 3, 3, 16))
    depthwise = g.weight(per_channel, (16, 1, 3, 3)).transpose(2, 3, 0, 1)
    return [
        layers.conv(x, weight, bias, pad=(1, 1, 1, 1)).relu(),
        layers.conv(x, depthwise, bias, "depthwise_conv2d"),
        layers.conv(x, weight, bias, "transpose_conv2d", stride=(2, 2)),
        layers.linear(x.reshape(64, 16), g.weight(per_channel, (16, 16)), g.const(bias)),
    ]


def _matmul(g, x, y):
    return [x.reshape(8, 8, 16).op("matmul", y.reshape(8, 16, 8))]


def _pools(g, x, y):
    return [layers.pool(x, kind, (3, 3), pad=(1, 1, 1, 1)) for kind in ("max_pool2d", "avg_pool2d")]


def _resize(mode, g, x, y):
    return [layers.resize(x, mode, (4, 2, 4, 2), (-1, -1), (1, 1))]


def _moves(g, x, y):
    joined = layers.concat([x, y], 3).pad((0, 0, 1, 1, 1, 1, 0, 0))
    tiled = x.slice((0, 1, 2, 0), (1, 4, 4, 8)).tile(1, 2, 1, 1)
    return [joined.transpose(0, 3, 1, 2), tiled, x.reshape(64, 16).op("reverse", axis=1)]


def _comparisons(g, x, y):
    return [x > y, x.op("equal", y), x.op("greater_equal", y).op("select", x, y * 0.5)]


def _gather(g, x, y):
    return [x.reshape(1, 64, 16).op("gather", g.argument("i32", [[3, 60, 7]]))]


def _branch(form, g, x, y):
    sides = (lambda a, b: [(a + b).q("i8")]), (lambda a, b: [(a * b).q("i16")])
    return branch(form, g.argument("i1", [True]), [x, y], *sides)


def _loop(form, g, x, y):
    return repeat(form, 3, [x], lambda value: [(value.q("i8") * 0.5 + y).q("i8")])


def _graphs(builders):
    return {
        f"{name.strip('_')}-{storage}": partial(_graph, storage, build)
        for name, build in builders.items()
        for storage in ("i8", "i16")
    }


_EVERYWHERE = [_arithmetic, _edges, _reductions, _tables, _normalizations, _convolutions]
_EVERYWHERE += [_matmul, _pools, _moves]
ON_EVERY_TARGET = _graphs(
    {build.__name__: build for build in _EVERYWHERE}
    | {mode: partial(_resize, mode) for mode in ("NEAREST_NEIGHBOR", "BILINEAR")}
)
ALL = ON_EVERY_TARGET | _graphs(
    {"comparisons": _comparisons, "gather": _gather}
    | {form: partial(_branch, form) for form in BRANCHES}
    | {form: partial(_loop, form) for form in LOOPS}
)
