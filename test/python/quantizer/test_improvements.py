"""Each step that adds accuracy, on a model that needs it, measured on unseen data."""

import pytest
import torch
from torch import nn

import tosa_rescale
from benchmarks.accuracy import sqnr
from models.harness import Lambda, normal
from quantizer.reading import quantizations, quantized, widths
from tosa_rescale import InputError
from tosa_rescale.arm.vela import estimate
from tosa_rescale.quantizer import improve
from tosa_rescale.quantizer.layer_inputs import LayerInput

IMAGE, CHANNELS = (1, 8, 6, 6), 32
# On a smaller one, the further ops of a group would cost too large a share of the cycles.
LARGE_IMAGE = (1, 8, 24, 24)


def convolution(inputs=CHANNELS, outputs=CHANNELS, size=1, **options):
    return nn.Conv2d(inputs, outputs, size, **options).requires_grad_(False)


def depthwise():
    return convolution(size=3, padding=1, groups=CHANNELS)


def unbalanced(writer, *readers):
    """Gives the writer's channels sizes from 1 to 100 in no order, and has the readers undo it."""
    sizes = torch.logspace(0, 2, CHANNELS)[torch.randperm(CHANNELS)]
    writer.weight.data *= sizes.view(-1, *[1] * (writer.weight.dim() - 1))
    writer.bias.data *= sizes
    for reader in readers:
        is_depthwise = getattr(reader, "groups", 1) > 1
        shape = [-1, 1, 1, 1] if is_depthwise else [-1] + [1] * (reader.weight.dim() - 2)
        reader.weight.data /= sizes.view(shape)
    return writer


def before_depthwise(function):
    reader = depthwise()
    return nn.Sequential(unbalanced(convolution(8), reader), function, reader, convolution())


def squeeze_excite(function):
    def block(x, expand, squeeze, project):
        y = function(expand(x))
        return project(y * squeeze(y.mean((2, 3), keepdim=True)).sigmoid())

    squeeze, project = convolution(), convolution()
    expand = unbalanced(convolution(8), squeeze, project)
    return Lambda(block, expand=expand, squeeze=squeeze, project=project)


def residual_with_offsets():
    def block(x, first, branch, last):
        y = first(x)
        return last(y + branch(y))

    first, branch, last = convolution(8), convolution(), convolution()
    first.bias += (offsets := 50 * torch.randn(CHANNELS))
    for reader in (branch, last):
        reader.bias -= reader.weight.flatten(1) @ offsets
    return Lambda(block, first=first, branch=branch, last=last)


def norm_with_outliers():
    reader = nn.Linear(CHANNELS, 8)
    norm = unbalanced(nn.LayerNorm(CHANNELS), reader)
    return nn.Sequential(nn.Flatten(2), nn.Linear(36, CHANNELS), norm, reader)


def two_functions():
    middle, last = depthwise(), convolution()
    first = unbalanced(convolution(8), middle)
    return nn.Sequential(first, nn.SiLU(), unbalanced(middle, last), nn.Hardswish(), last)


def unseen_sqnr(model, program, samples):
    compiled = tosa_rescale.compile(program)
    return sqnr([model(*x) for x in samples], [compiled.run(*x) for x in samples])


def gain_from(step, model, samples, monkeypatch, unchanged=lambda *_: None, **options):
    """The program, and the dB that it has over one made without the step."""
    calibration, unseen = samples[4:], samples[:4]
    program = quantized(model, calibration, **options)
    monkeypatch.setattr(improve, step, unchanged)
    without = quantized(model, calibration, **options)
    return program, unseen_sqnr(model, program, unseen) - unseen_sqnr(model, without, unseen)


@pytest.mark.parametrize(
    "build",
    [
        lambda: before_depthwise(nn.ReLU()),
        lambda: before_depthwise(nn.Sequential(nn.LeakyReLU(), nn.MaxPool2d(2))),
        lambda: squeeze_excite(torch.relu),
        residual_with_offsets,
        norm_with_outliers,
    ],
)
def test_gains_by_channel(build, monkeypatch):
    for other in ("_with_groups", "_with_rotation"):
        monkeypatch.setattr(improve, other, lambda *_: None)
    _, gain = gain_from("_with_gains", build(), normal(IMAGE, count=36), monkeypatch)
    assert gain > 5


def test_gains_leave_the_limit_of_a_relu6_where_it_was(monkeypatch):
    model = before_depthwise(nn.ReLU6())
    model[0].weight /= 20
    model[0].bias /= 20
    model[2].weight *= 20
    program, gain = gain_from("_with_gains", model, normal(IMAGE, count=36), monkeypatch)
    assert gain > 3
    assert program.graph_module.meta["quantization"].sqnr > 27


@pytest.mark.parametrize(
    "build",
    [
        lambda: before_depthwise(nn.Hardswish()),
        lambda: before_depthwise(Lambda(lambda x: x * x.sigmoid())),
        lambda: squeeze_excite(nn.functional.gelu),
        two_functions,
    ],
)
def test_groups_of_channels_with_a_table_each(build, monkeypatch):
    program, gain = gain_from("_with_groups", build(), normal(LARGE_IMAGE, count=16), monkeypatch)
    assert gain > 5
    assert set(widths(program)) == {8}


@pytest.mark.parametrize("build", [residual_with_offsets, two_functions])
@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
def test_an_improved_model_builds_and_verifies(build, accelerator):
    model, samples, target = build(), normal(LARGE_IMAGE, count=8), accelerator[:9]
    program = quantized(model, samples, target=target)
    firmware = tosa_rescale.compile(program, target).build(accelerator)
    assert sqnr(model(*samples[0]), firmware.run(*samples[0])) > 22
    assert tosa_rescale.verify(program, samples[:2], target=target, float_model=model).passed


def test_a_group_is_pinned_by_its_name():
    model, samples = before_depthwise(nn.SiLU()), normal(LARGE_IMAGE, count=16)
    assert any(node.name == "silu_group0" for node in quantized(model, samples).graph.nodes)
    assert set(widths(quantized(model, samples, overrides={"silu_group0": "int16"}))[1:-2]) == {16}


def test_large_values_that_do_not_matter_are_clipped(monkeypatch):
    def gated(x, gate):
        return (x * x.abs() ** 2 * gate).tanh()

    model = Lambda(gated, gate=torch.linspace(1, 2, 6))
    _, gain = gain_from(
        "_with_clipping", model, normal(IMAGE, count=36), monkeypatch, lambda x, *_: (x.plan, 1)
    )
    assert gain > 3


def correlated(shape, count):
    """Its channels are mixtures of two signals."""
    mixing = torch.randn(2, shape[1])
    return [
        ((torch.randn(*shape[:1], *shape[2:], 2) @ mixing).movedim(-1, 1) + x / 50,)
        for (x,) in normal(shape, count=count)
    ]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Linear(96, 8), (16, 96)),
        (lambda: nn.Conv1d(32, 8, 4, padding="same", dilation=3), (1, 32, 40)),
        (lambda: nn.Conv2d(32, 8, 3, (2, 1), 1, groups=2), (1, 32, 8, 8)),
        (lambda: nn.Linear(1201, 4), (64, 1201)),
    ],
)
def test_rounding_errors_cancel_in_int4(layer, shape):
    model, [(unseen,), *samples] = layer().requires_grad_(False), correlated(shape, 17)
    program = quantized(model, samples, "int16", weights="int4")
    [codes] = [x for x in program.state_dict.values() if x.dtype == torch.int8]
    assert codes.abs().max() == 7
    # The nearest of 15 codes gives 23 dB on uniform weights.
    assert sqnr(model(unseen), program.module()(unseen)) > 30


def smooth_images(count, channels=48, side=5):
    """Too few pixels for a covariance of whole patches. Neighbours are alike."""
    return [
        (nn.functional.avg_pool2d(x, 3, 1),)
        for (x,) in normal((1, channels, side + 2, side + 2), count=count)
    ]


def test_errors_cancel_between_the_taps_of_a_kernel_though_patches_are_few(monkeypatch):
    def whole(self, covariance):
        return covariance + torch.diag_embed(covariance.diagonal(dim1=1, dim2=2))

    model, samples = convolution(48, 16, 3), smooth_images(12)
    options = {"activations": "int16", "weights": "int4"}
    program = quantized(model, samples[4:], **options)
    monkeypatch.setattr(LayerInput, "_separable", whole)
    without = quantized(model, samples[4:], **options)
    assert unseen_sqnr(model, program, samples[:4]) > unseen_sqnr(model, without, samples[:4]) + 1


def test_an_int4_layer_makes_up_for_the_one_before(monkeypatch):
    model = nn.Sequential(convolution(8, 8), convolution(8, 64), convolution(64, 4))
    options = {"activations": "int16", "weights": "int4"}
    samples = normal(LARGE_IMAGE, count=20)
    program, gain = gain_from("refit_weights", model, samples, monkeypatch, **options)
    assert gain > 3
    assert all(x.abs().max() <= 7 for x in program.state_dict.values() if x.dtype == torch.int8)


def test_int4_by_module():
    model = nn.Sequential(*(nn.Linear(16, 16) for _ in range(3)))
    program = quantized(model, normal((8, 16)), weights={"": "int4", "1": "int8"})
    limits = [int(x.abs().max()) for x in program.state_dict.values() if x.dtype == torch.int8]
    assert [limit <= 7 for limit in limits] == [True, False, True]


def test_values_that_round_to_zero_are_made_up_for_in_the_bias(monkeypatch):
    model = convolution(8, 4)
    model.weight[:, 0] = 0
    samples = [(x.abs() / 4,) for (x,) in normal(IMAGE, count=20)]
    for (x,) in samples:
        x[0, 0, 0, 0] = 500
    _, gain = gain_from("correct_biases", model, samples, monkeypatch)
    assert gain > 3


def test_the_result_is_the_same_on_each_run():
    model, samples = two_functions(), normal(IMAGE, count=16)
    first, second = (quantized(model, samples, "auto") for _ in range(2))
    assert quantizations(first) == quantizations(second)
    torch.testing.assert_close(first.state_dict, second.state_dict, rtol=0, atol=0)


def test_a_budget_of_cycles_holds_and_buys_accuracy():
    layers = [x for _ in range(6) for x in (convolution(size=3, padding=1), nn.Tanh())]
    model, samples = nn.Sequential(*layers), normal((1, CHANNELS, 12, 12))

    def measure(activations="auto", **options):
        program = quantized(model, samples, activations, target="ethos-u55", **options)
        cycles = estimate(tosa_rescale.compile(program, "ethos-u55").flatbuffer, "ethos-u55").cycles
        return cycles, program.graph_module.meta["quantization"].sqnr

    narrow, some, more = measure("int8"), measure(max_slowdown=1.25), measure(max_slowdown=1.7)
    assert narrow[0] < some[0] <= 1.25 * narrow[0] < more[0] <= 1.7 * narrow[0]
    assert narrow[1] < some[1] < more[1]
    with pytest.raises(InputError, match="overrides alone take"):
        measure(max_slowdown=1.1, overrides={"": "int16"})
