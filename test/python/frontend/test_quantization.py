"""The quantize and dequantize ops, the ports and the locations."""

import math
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from frontend.programs import Call, check, export, ops, qdq, randint, randn, text_of
from support import evaluate
from tosa_rescale.errors import InputError
from tosa_rescale.frontend import import_program

X = randn(2, 3, 4)
INT8 = (-128, 127, torch.int8)


def signature(program):
    return next(line for line in text_of(program).splitlines() if "func.func" in line)


@pytest.mark.parametrize(
    ("zero_point", "low", "high", "dtype", "storage"),
    [
        (-3, -128, 127, torch.int8, "i8"),
        (0, -8, 7, torch.int8, "i8<-8:7>"),
        (130, 0, 255, torch.uint8, "u8"),
        (5, -32767, 32767, torch.int16, "i16<-32767:32767>"),
        (32768, 0, 65535, torch.uint16, "u16"),
        (0, -(2**20), 2**20, torch.int32, "i32<-1048576:1048576>"),
    ],
)
def test_type_keeps_range_and_exact_scale(zero_point, low, high, dtype, storage):
    scale = 0.1 / 3

    def function(x):
        return qdq(x, scale, zero_point, low, high, dtype)

    check(function, X * 2, quantize=False)
    text = text_of(export(function, X, quantize=False))
    ((found, scale_text),) = set(re.findall(r"uniform<(.*?):f32, ([^:>]+)", text))
    assert (found, float(scale_text)) == (storage, scale)
    assert text.count("quant.qcast") == text.count("quant.dcast") == 1


def test_tensor_overloads():
    def function(x):
        scale, zero_point, low, high = map(torch.tensor, (0.05, 3, -20, 20))
        codes = ops.quantize_per_tensor.tensor2(x, scale, zero_point, low, high, torch.int8)
        return ops.dequantize_per_tensor.tensor(codes, scale, zero_point, *INT8)

    check(function, X, quantize=False)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_per_channel(axis):
    scales = torch.linspace(0.01, 0.03, X.shape[axis], dtype=torch.float64)
    zero_points = torch.arange(X.shape[axis])

    def function(x):
        codes = ops.quantize_per_channel(x, scales, zero_points, axis, *INT8)
        return [
            ops.dequantize_per_channel(codes, scales, z, axis, *INT8) for z in (zero_points, None)
        ]

    check(function, X, quantize=False)


def test_no_quantize_is_folded_away():
    program = export(lambda x: qdq(qdq(qdq(x.view(2, 3, 4)) * 1.0), 0.5), X)
    assert text_of(program).count("quant.qcast") == 4


def test_codes_may_be_moved_and_read_at_another_scale():
    def function(x):
        codes = ops.quantize_per_tensor(x, 0.02, 128, 0, 255, torch.uint8)
        return [
            ops.dequantize_per_tensor(moved, 0.5, 7, 0, 15, torch.uint8)
            for moved in (codes, codes.transpose(0, 2)[1:])
        ]

    check(function, X, quantize=False)


def test_weights_stay_integers():
    codes = randint(128, 300, 4, low=-127).to(torch.int8)
    scales, bias = torch.full([300], 0.01), randint(999, 300).int()

    def function(x):
        weight = ops.dequantize_per_channel(codes, scales, None, 0, -127, 127, torch.int8)
        real_bias = ops.dequantize_per_tensor(bias, 1e-3, 0, -(2**31), 2**31 - 1, torch.int32)
        return F.linear(x, weight, real_bias), x @ qdq(randn(4, 2))

    check(function, X)
    text = text_of(export(function, X))
    assert re.search(r"scast %\w+ : tensor<300x4xi8> to .*<i8<-127:127>:f32:0", text)
    assert re.search(r"scast %\w+ : tensor<300xi32>", text)


def test_weight_outside_its_declared_range_is_not_trusted():
    codes = torch.tensor([-128, 0, 1, 2], dtype=torch.int8)
    program = export(
        lambda x: x + ops.dequantize_per_tensor(codes, 1.0, 0, -127, 127, torch.int8), X
    )
    assert "-127:127" not in text_of(program)


def test_integer_ports():
    def function(codes, pixels, index):
        real = ops.dequantize_per_tensor(codes, 0.5, 1, -127, 127, torch.int8) + pixels.float()
        return ops.quantize_per_tensor(real, 4.0, 9, 0, 255, torch.uint8), index + 1, real > 0

    inputs = randint(99, 4).to(torch.int8), randint(256, 4).to(torch.uint8), randint(9, 2)
    check(function, *inputs)
    assert re.findall(r"tensor<\dx(.*?)> \{", signature(export(function, *inputs))) == [
        "!quant.uniform<i8<-127:127>:f32, 5.000000e-01:1>",
        "!quant.uniform<u8:f32, 1.000000e+00>",
        "i32",
        "!quant.uniform<u8:f32, 4.000000e+00:9>",
        "i32",
        "i1",
    ]


def test_ports_keep_order_and_get_names():
    class Model(nn.Module):
        def forward(self, unused, image, gain, absent, *, skip):
            total = qdq(image) * gain + qdq(skip)
            return {"logits": total, "none": None, "skip": total, "pair": (total, qdq(skip))}

    inputs = X[0].clone(), X, 2.0, None
    program = torch.export.export(Model(), inputs, {"skip": X[0, 0].clone()})
    names = re.findall(r'tosa.name = "(.*?)"', signature(program))
    assert names[0] == "unused"
    assert names[2:] == ["skip", "logits", "output_1", "output_2", "output_3"]
    results = evaluate(import_program(program), X[0].numpy(), X.numpy(), X[0, 0].numpy())
    np.testing.assert_allclose(results[0].real, qdq(X) * 2 + qdq(X[0, 0]))


def test_location_names_module_node_and_line():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Tanh())

        def forward(self, x):
            return self.layers(x)

    line = Block.forward.__code__.co_firstlineno + 1
    text = text_of(export(Block(), X), locations=True)
    assert '"function.layers.0/tanh"(' in text
    assert f'"test_quantization.py":{line}:0' in text


def test_source_program_is_unchanged():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.BatchNorm1d(3))
    program = export(model, X)

    def state():
        nodes = [(node.format_node(), list(node.meta)) for node in program.graph.nodes]
        return nodes, {name: value.tolist() for name, value in program.state_dict.items()}

    before = state()
    assert import_program(program) == import_program(program)
    assert state() == before


@pytest.mark.parametrize(
    ("scale", "zero_point", "low", "cause"),
    [
        (0.0, 0, -128, "scale 0.0 is not positive and finite"),
        (-0.5, 0, -128, "scale -0.5 is not positive and finite"),
        (math.nan, 0, -128, "scale nan is not positive and finite"),
        (math.inf, 0, -128, "scale inf is not positive and finite"),
        (1e300, 0, -128, r"scale 1e\+300 is not a float32"),
        (0.1, 128, -128, r"zero point 128 is outside int8's range -128\.\.127"),
        (0.1, 0, 127, r"range 127\.\.127 is empty"),
    ],
)
def test_bad_parameters(scale, zero_point, low, cause):
    program = torch.export.export(Call(lambda x: qdq(x, scale, zero_point, low), False), (X,))
    with pytest.raises(InputError, match=rf"\.py:\d+: error: quantize_per_tensor: the {cause}"):
        import_program(program)
