"""Parallel branches of one tensor become one convolution, with the same values."""

import pytest
import torch
from torch import nn

import tosa_rescale
from models.harness import Lambda
from tosa_rescale.pytorch.accuracy import sqnr


def conv(size, padding, stride=1, dilation=1, groups=8, outputs=8):
    return nn.Conv2d(8, outputs, size, stride, padding, dilation, groups)


def norm():
    layer = nn.BatchNorm2d(8)
    layer.running_mean.normal_(), layer.running_var.uniform_(0.5, 2)
    return layer


def both(x, a, b):
    return a(x) + b(x)


def mixer(x, a, b, n, m):
    return x + torch.linspace(0.1, 1, 8).view(8, 1, 1) * (0 + n(x) + b(x) + a(x) - m(x))


def dense_residual():
    layer = nn.Conv2d(8, 8, 7, padding=3)
    layer.weight.data *= 0.2
    return Lambda(lambda x, a: x + a(x), a=layer)


# Each model, and how many convolutions and sums are left of it.
CASES = {
    "mixer": (lambda: Lambda(mixer, a=conv(3, 1), b=conv(1, 0), n=norm(), m=norm()), 1, 0),
    "strided": (
        lambda: Lambda(both, a=conv(3, 1, 2, outputs=16), b=conv(7, 3, 2, outputs=16)),
        1,
        0,
    ),
    "dense": (lambda: Lambda(both, a=conv((1, 3), (0, 1), groups=1), b=conv(3, 1, groups=1)), 1, 0),
    "dilated": (lambda: Lambda(both, a=conv(3, 2, dilation=2), b=conv(1, 0)), 1, 0),
    "grouped identity": (lambda: Lambda(lambda x, a: a(x) - x, a=conv(3, 1, groups=4)), 1, 0),
    "taps apart": (lambda: Lambda(both, a=conv(3, 2, dilation=2), b=conv(3, 1)), 2, 1),
    "other groups": (lambda: Lambda(both, a=conv(3, 1), b=conv(1, 0, groups=1)), 2, 1),
    "other inputs": (lambda: Lambda(lambda x, a: a(x.relu()) + x, a=conv(3, 1)), 1, 1),
    "read twice": (lambda: Lambda(lambda x, a: ((y := a(x)) + x) * y, a=conv(3, 1)), 1, 1),
    "an identity that would take the codes": (dense_residual, 1, 1),
}


@pytest.mark.parametrize("name", CASES)
def test_branches(name):
    torch.manual_seed(0)
    build, convolutions, sums = CASES[name]
    model, samples = build().eval(), list(torch.randn(4, 1, 8, 8, 8))
    program = tosa_rescale.quantize(model, samples, "int16", verbose=False)
    ops = [str(node.target) for node in program.graph.nodes]
    assert (ops.count("aten.conv2d.default"), ops.count("aten.add.Tensor")) == (convolutions, sums)
    found = torch.tensor(tosa_rescale.compile(program).run(samples[0]))
    assert sqnr(model(samples[0]).detach(), found) > 38


def test_a_merged_module_can_still_be_named_and_verified():
    torch.manual_seed(0)
    model, samples = CASES["mixer"][0]().eval(), list(torch.randn(4, 1, 8, 8, 8))
    program = tosa_rescale.quantize(model, samples, "int8", overrides={"b": "int16"}, verbose=False)
    layers = tosa_rescale.verify(program, samples, float_model=model).layers
    assert [(x.dtype, x.quantization_sqnr > 38) for x in layers] == [("int16", True)] * 2
