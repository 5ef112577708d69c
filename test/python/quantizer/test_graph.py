"""Where the quantizes go, and which scales they get."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from benchmarks.accuracy import sqnr
from models.harness import Lambda, normal
from models.test_layers import written_layer_norm, written_rms_norm
from quantizer.reading import outline, quantizations, quantized

MAP = (1, 4, 8, 8)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU6()), "| conv2d hardtanh |"),
        (nn.Sequential(nn.Conv2d(4, 4, 3), nn.Dropout(), nn.Hardswish()), "| conv2d | hardswish |"),
        (nn.Sequential(nn.LayerNorm(8), nn.Softmax(-1)), "| layer_norm | softmax |"),
        (Lambda(lambda x: x * torch.tanh(functional.softplus(x))), "| softplus tanh mul |"),
        (Lambda(lambda x: torch.where(x > 0, x, x / 8)), "| gt div where |"),
        (Lambda(lambda x: x.sigmoid() > 0.3), "| sigmoid | gt"),
        (Lambda(lambda x, w: x * w, w=torch.randn(8)), "| mul |"),
        (Lambda(lambda x, w: (x @ w + 1) * 2, w=torch.randn(8, 3)), "| linear |"),
        (Lambda(written_rms_norm, gain=torch.randn(8)), "| rms_norm |"),
        (Lambda(written_layer_norm, gain=torch.randn(8)), "| layer_norm |"),
    ],
)
def test_what_is_kept_whole(model, expected):
    assert outline(quantized(model, normal(MAP))) == expected


def test_moving_data_keeps_its_quantization():
    model = Lambda(lambda x: functional.max_pool2d(x, 2).transpose(1, 2).flatten(1)[:, :5])
    found = quantizations(quantized(model, normal(MAP)))
    assert len(found) == 5
    assert len(set(found)) == 1


def test_what_only_a_concatenation_reads_has_its_quantization():
    model = Lambda(lambda x: torch.cat([x.tanh(), 5 * x.sigmoid()]))
    _, *found = quantizations(quantized(model, normal(MAP)))
    assert len(found) == 3
    assert len(set(found)) == 1


def test_int16_is_symmetric_and_weights_are_int8_per_channel():
    program = quantized(nn.Conv2d(4, 6, 3), normal(MAP), "int16")
    assert {found[1:] for found in quantizations(program)} == {(0, -32768, 32767, torch.int16)}
    [codes] = [x for x in program.state_dict.values() if x.dtype == torch.int8]
    assert codes.abs().amax((1, 2, 3)).tolist() == 6 * [127]


def test_no_codes_are_spent_where_the_next_function_is_flat():
    program = quantized(nn.Hardswish(), [torch.linspace(-100, 3, 1000)])
    scale, zero_point, lowest, *_ = quantizations(program)[0]
    assert -3.1 < scale * (lowest - zero_point) <= -3


@pytest.mark.parametrize("function", [lambda x: (x + 1e-5).rsqrt(), torch.log])
def test_a_pole_outside_the_data_does_not_make_the_rest_look_flat(function):
    x = torch.linspace(0.5, 2, 100)
    assert sqnr(function(x), quantized(Lambda(function), [x]).module()(x)) > 40


def test_whole_numbers_are_not_rounded():
    counts = torch.arange(-7.0, 31)
    assert torch.equal(quantized(Lambda(lambda x: x + 1), [counts]).module()(counts), counts + 1)


def test_a_threshold_beyond_the_calibration_data_can_still_be_passed():
    program = quantized(
        Lambda(lambda x: x.sum() > 10), [torch.rand(4)] * 2 + [torch.full([4], 1.9)]
    )
    assert quantizations(program)[1][0] * 255 > 10


def test_the_bias_makes_up_for_rounded_weights():
    layer = nn.Linear(64, 1, bias=False).requires_grad_(False)
    layer.weight[0] = 0.4 / 127  # Rounds to zero beside the next line's weight.
    layer.weight[0, 0] = 1
    samples = [torch.ones(1, 64) + 0.01 * x for (x,) in normal((1, 64))]
    assert sqnr(layer(samples[0]), quantized(layer, samples, "int16").module()(samples[0])) > 50


def test_the_bias_of_a_dead_channel_fits_int32():
    layer = nn.Linear(4, 2).requires_grad_(False)
    layer.weight[1] = 0
    program = quantized(layer, normal((1, 4)), "int16")
    [bias] = [x for x in program.state_dict.values() if x.dtype == torch.int32]
    assert bias[1] != 0
    assert float(program.module()(torch.ones(1, 4))[0, 1]) == pytest.approx(
        float(layer.bias[1]), rel=0.01
    )
