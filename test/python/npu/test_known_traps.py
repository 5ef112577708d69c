"""Models that Vela compiles wrongly or refuses, unless they are lowered with care."""

import numpy as np
import pytest
import torch
from torch import nn

import tosa_rescale
from models.harness import Lambda, normal
from support import Graph, check, compile_source, i8, i32, u8, u16
from support.layers import conv, linear, pool, resize
from support.npu import run_everywhere
from support.regions import branch
from tosa_rescale.errors import CompileError

NPUS = ["ethos-u55", "ethos-u85"]
BYTES = i8(0.05, -3)


def run_quantized(model, sample, width, target):
    program = tosa_rescale.quantize(model, [sample], width, target=target, verbose=False)
    compiled = tosa_rescale.compile(program, target)
    ports = zip(compiled.inputs, sample, strict=True)
    return run_everywhere(compiled, *(port.quantize(each) for port, each in ports))


def cell(kind, x, *state):
    result = kind(x, state if len(state) > 1 else state[0])
    return torch.cat(result, 1) if len(state) > 1 else result


# Each is a model and its input shapes.
MODELS = {
    "twice_less_another": lambda: (Lambda(lambda a, b: 2 * a - b), (4, 16), (4, 16)),
    "hardswish": lambda: (nn.Hardswish(), (4, 64)),
    "norm_of_a_token": lambda: (Lambda(lambda x, f: f(x[:, -1]), f=nn.LayerNorm(16)), (2, 5, 16)),
    "softmax_of_a_slice": lambda: (Lambda(lambda x: x[:, 2:4].softmax(-1)), (2, 5, 16)),
    "joined_norms": lambda: (
        Lambda(lambda x, y, f: torch.cat([f(x), f(y)], 1), f=nn.LayerNorm(16)),
        *[(2, 3, 16)] * 2,
    ),
    "glu": lambda: (nn.GLU(), (3, 32)),
    "gru_cell": lambda: (Lambda(lambda *x, f: cell(f, *x), f=nn.GRUCell(8, 8)), *[(2, 8)] * 2),
    "lstm_cell": lambda: (Lambda(lambda *x, f: cell(f, *x), f=nn.LSTMCell(8, 8)), *[(2, 8)] * 3),
    "unused_input": lambda: (Lambda(lambda a, _, c: a - c), *[(2, 8)] * 3),
    "average_of_4": lambda: (nn.AvgPool2d(4), (1, 8, 16, 16)),
    "average_of_10": lambda: (nn.AvgPool1d(10), (1, 8, 100)),
    "adaptive_average": lambda: (nn.AdaptiveAvgPool2d(2), (1, 8, 16, 16)),
    "depthwise_stride_4": lambda: (nn.Conv2d(8, 8, 5, 4, 2, groups=8), (1, 8, 16, 16)),
    "maximum_stride_4": lambda: (nn.MaxPool1d(7, 4, 2), (1, 8, 50)),
    "padded_stride_4": lambda: (nn.Conv2d(3, 8, 11, 4, 2), (1, 3, 35, 35)),
    "batch_enlarged": lambda: (nn.Upsample(scale_factor=2), (2, 4, 5, 6)),
    "last_axis_flipped": lambda: (Lambda(lambda x: x.flip(3)), (2, 3, 4, 5)),
    "large_mean": lambda: (Lambda(lambda x: (x + 1).mean((2, 3))), (1, 2, 300, 300)),
    "long_transpose": lambda: (Lambda(lambda x: x.mT.relu()), (1, 70000, 2)),
    "long_linear": lambda: (nn.Linear(70000, 2), (1, 70000)),
}


@pytest.mark.parametrize("width", ["int8", "int16"])
@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize("name", MODELS)
def test_model(name, target, width):
    torch.manual_seed(0)
    model, *shapes = MODELS[name]()
    [sample] = normal(*shapes, count=1)
    run_quantized(model, sample, width, target)


@pytest.mark.parametrize("target", NPUS)
def test_integer_ops(target):
    def function(x, pixels, counts):
        labels = x.argmax(1).to(torch.uint8)
        return labels, pixels.long() + 1, counts // 7, (x > 0).sum(1)

    x = torch.rand(8, 250).argsort() - 99.5
    sample = x, torch.arange(256).to(torch.uint8), torch.arange(-128, 128).to(torch.int8)
    outputs = run_quantized(Lambda(function), sample, "int16", target)
    for got, wanted in zip(outputs, function(*sample), strict=True):
        np.testing.assert_array_equal(got, wanted)


def weight(g, *shape):
    return g.weight(i8(0.01), shape)


def test_sum_of_scales_in_a_ratio_of_two():
    g = Graph()
    g.output(g.input(i8(0.1), (4, 16)) + g.input(i8(0.05), (4, 16)), i8(0.15))
    check(g)


@pytest.mark.parametrize("result", [u8(0.05, 128), u8(0.05, 120), u16(0.0002, 32768)], ids=str)
def test_unsigned_results(result):
    g = Graph()
    x = g.input(BYTES, (1, 4, 4, 8))
    g.output(linear(x.reshape(4, 32), weight(g, 8, 32)), result)
    g.output(x + g.input(i8(0.02), x.shape), result)
    g.output(pool(x, "max_pool2d", (2, 2), (2, 2)), result)
    check(g)


def test_padding_whose_code_is_zero():
    g = Graph()
    x = g.input(i8(1 / 256, -128), (1, 6, 6, 4)).pad([0, 0, 1, 1, 1, 1, 0, 0], 0.5)
    g.output(conv(x, weight(g, 8, 3, 3, 4)), "i8")
    check(g)


def test_requantize_of_int32():
    g = Graph()
    g.output(g.input(i32(1.0), g.rng.integers(-(10**6), 10**6, 256)), i32(3.3))
    check(g)


def test_convolutions_that_share_weights_but_not_a_bias():
    g = Graph()
    x, shared = g.input(BYTES, (1, 4, 4, 8)), weight(g, 8, 1, 1, 8)
    for bias in (0.0, 2.0, -3.0):
        g.output(conv(x, shared, np.full(8, bias)), i8(0.1))
    check(g)


def test_transposed_convolution_with_run_time_weights():
    g = Graph()
    x, kernel = g.input(BYTES, (1, 4, 4, 2)), g.input(i8(0.01), (3, 2, 2, 2))
    g.output(conv(x, kernel, kind="transpose_conv2d", stride=(2, 2)), "i8")
    check(g, refused_on=NPUS)


@pytest.mark.parametrize(
    "build",
    [
        lambda g: pool(g.input(BYTES, (1, 1, 16000, 2)), "max_pool2d", (1, 16000)),
        lambda g: pool(g.input(BYTES, (1, 1, 16000, 2)), "avg_pool2d", (1, 16000)),
        lambda g: conv(g.input(BYTES, (1, 1, 9003, 1)), weight(g, 2, 1, 9000, 1)),
        lambda g: conv(g.input(BYTES, (1, 1, 8200, 2)), weight(g, 2, 1, 3, 2), dilation=(1, 4096)),
        lambda g: resize(
            g.input(BYTES, (1, 2, 1, 1)), "NEAREST_NEIGHBOR", (640, 2) * 2, (-319,) * 2, (319,) * 2
        ),
    ],
    ids=["maximum", "average", "kernel", "dilation", "resize"],
)
def test_ops_beyond_level_8k_are_split(build):
    g = Graph()
    g.output(build(g), "i8")
    check(g)


def test_a_branch_beyond_level_8k_is_refused():
    g = Graph()
    operands = [g.input(BYTES, (4,)) for _ in range(70)]

    def side(first, *others):
        return [sum(others, first).q("i8")]

    g.output(*branch("tosa.cond_if", g.argument("i1", [True]), operands, side, side))
    with pytest.raises(CompileError, match="length 70, but the limit at TOSA's level 8K is 64"):
        compile_source(g)
