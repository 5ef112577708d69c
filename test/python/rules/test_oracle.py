"""The oracle itself: its ops against Arm's float ones, and its bounds in both directions."""

import numpy as np
import pytest

from support import Graph, assert_promise, evaluate, i8, i16, parse
from support.campaign import build
from support.layers import STEEP_FUNCTIONS, concat, conv, pool, resize, softmax
from support.oracle import Oracle, result_ports
from support.regions import BRANCHES, LOOPS, branch, repeat
from tosa_rescale import run_tosa


def test_float_ops_agree_with_the_reference_model():
    g = Graph()

    def floats(*shape):
        return g.argument("i32", g.rng.integers(-512, 512, shape)).cast("f32") * 2.0**-8

    x, y, rows = floats(2, 5, 7, 3), floats(1, 5, 1, 3), floats(2, 4, 3)
    indices = g.const([[3, 0], [1, 2]], "i32")
    geometry = {"pad": (1, 0, 2, 0), "stride": (2, 1), "dilation": (1, 2)}
    values = [
        *(x.op(op) for op in ("sigmoid", "tanh", "erf", "exp", "sin", "cos")),
        (x > y).op("select", x, y),
        *(function(x.op("abs") + 0.1) for function in STEEP_FUNCTIONS.values()),
        *(x.op(op, y) for op in ("add", "sub", "mul", "maximum", "minimum")),
        *(x.op(op, y).cast("i32").cast("f32") for op in ("equal", "greater", "greater_equal")),
        *(x.op(op) for op in ("floor", "ceil", "negate")),
        *(x.op(f"reduce_{op}", axis=3) for op in ("sum", "max", "min", "product")),
        *(pool(x, kind, (3, 2), (2, 1), (1, 1, 0, 1)) for kind in ("avg_pool2d", "max_pool2d")),
        *(resize(x, m, (4, 2, 13, 6), (-1, 0), (1, 0)) for m in ("BILINEAR", "NEAREST_NEIGHBOR")),
        conv(x, floats(4, 2, 3, 3), floats(4), **geometry),
        conv(x, floats(2, 3, 3, 2), floats(6), "depthwise_conv2d", **geometry),
        conv(x, floats(4, 2, 3, 3), floats(4), "transpose_conv2d", (-1, 2, 0, -2), (2, 3)),
        conv(
            floats(1, 5, 4, 4, 2), floats(3, 2, 2, 3, 2), floats(3), "conv3d",
            (1, 1, 0, 1, 1, 0), (2, 1, 1), (2, 1, 1),
        ),
        rows.op("matmul", floats(2, 3, 5)),
        rows.op("gather", indices),
        rows.op("scatter", indices, floats(2, 2, 3)),
        x.op("argmax", axis=2).cast("f32"),
        x.clamp(-0.3, 0.7).transpose(2, 0, 3, 1).slice((1, 0, 1, 2), (3, 2, 2, 2)),
        concat([y, y.op("reverse", axis=1)], 2).pad((0, 1, 2, 0, 0, 0, 1, 1), 0.3).tile(2, 1, 1, 3),
    ]  # fmt: skip
    for value in values:
        g.output((value * 4096.0).cast("i32"))
    actual = run_tosa(g.text.encode(), *g.inputs)
    for expected, codes in zip(evaluate(g.text, *g.inputs), actual, strict=True):
        np.testing.assert_allclose(codes, expected.codes, atol=1)


def test_steps_are_saturated_but_not_rounded():
    g = Graph()
    g.output(g.input(i8(0.5, 1), [2, 100]), i8(0.4, -3, (-8, 7)))
    (result,) = evaluate(g.text, *g.inputs)
    assert result.steps.tolist() == [-1.75, 7]
    assert result.codes.tolist() == [-2, 7]


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("choice", BRANCHES)
def test_control_flow(choice, loop):
    g = Graph()

    def halve_or_triple(x):
        return branch(choice, x > 10.0, [x], lambda x: [x * 0.5], lambda x: [x * 3.0])

    g.output(repeat(loop, 4, [g.input(i8(1), [4])], halve_or_triple)[0], i8(1))
    assert evaluate(g.text, *g.inputs)[0].codes.tolist() == [9]


@pytest.mark.parametrize(
    ("build_result", "allowed"),
    [
        (lambda x: (x * 10.495).quantize(i8(1)), [10, 11]),
        (lambda x: (x * 10.48).quantize(i8(1)), [10]),
        (lambda x: (x * 10.41).quantize(i16(1)), [10, 11]),
        (lambda x: (x * 10.39).quantize(i16(1)), [10]),
        (lambda x: (x * 10.495).q(i8(1)).quantize(i8(0.5)), [20, 21, 22]),
        (lambda x: (x * 10.3).q(i8(1)).quantize(i8(0.1)), [100]),
        (lambda x: (x.op("pow", 2.0) * 10.495).quantize(i8(1)), [10]),
        (lambda x: (x.op("pow", 2.0) * 10.0).quantize(i16(1)), [10]),
        (lambda x: (x.q(i16(1)).op("pow", 2.0) * 10.0).quantize(i16(1)), [9, 10, 11]),
        (lambda x: (x.q(i16(1)).op("pow", 2.0) * 10.4).quantize(i8(1)), [10]),
        (lambda x: softmax(x, 0).quantize(i8(1 / 16)), [14, 15, 16, 17, 18]),
        (lambda x: x > 1.0, [0]),
        (lambda x: x > 1 - 2**-23, [0, 1]),
        (lambda x: x > 1 - 2**-20, [1]),
    ],
)
def test_the_bounds_allow_what_is_promised_and_no_more(build_result, allowed):
    g = Graph()
    g.output(build_result(g.input(i8(1), [1])))
    function = parse(g.text)
    for code in allowed:
        assert_promise(function, g.inputs, [np.array([code])])
    for code in (allowed[0] - 1, allowed[-1] + 1):
        with pytest.raises(AssertionError, match="1 wrong codes"):
            assert_promise(function, g.inputs, [np.array([code])])


class CarelessOracle(Oracle):
    """Rounds each tie, and what is nearly one, either way at random."""

    rng = np.random.default_rng(0)

    def quantize(self, op, real):
        quant = op.results[0].element
        steps = quant.steps(np.nan_to_num(real))
        return np.rint(steps + self.rng.uniform(-1e-4, 1e-4, steps.shape)).astype(np.int64)


@pytest.mark.parametrize("kind", ["ops", "regions"])
def test_the_bounds_hold_any_run_that_keeps_the_promise(kind):
    g = build(range(40), "tosa", kind)
    function, oracle = parse(g.text), CarelessOracle()
    oracle.call(function, g.inputs)
    assert_promise(function, g.inputs, [oracle.values[port] for port in result_ports(function)])
