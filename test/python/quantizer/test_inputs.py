"""The forms that a model and its calibration data may take, and the errors for the rest."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from models.harness import Lambda
from quantizer.reading import quantizations, quantized
from tosa_rescale import InputError

X = torch.linspace(-1, 2, 8).view(2, 4)


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.ReLU(inplace=True))


class Difference(nn.Module):
    def forward(self, x, y):
        return x - y


def test_a_model_in_training_mode_is_quantized_for_inference_and_left_unchanged():
    model = network()
    model[0].eval()
    before = copy.deepcopy(model)
    program = quantized(model, [X])
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(program.module()(X), before.eval()(X), rtol=0, atol=0.03)


def test_a_program_is_left_unchanged():
    program = torch.export.export(network().eval(), (X,))
    text, weights = str(program), copy.deepcopy(program.state_dict)
    quantized(program, [X])
    assert str(program) == text
    torch.testing.assert_close(program.state_dict, weights, rtol=0, atol=0)


def test_dynamic_shapes_become_those_of_the_first_sample():
    batch = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(nn.Flatten(0), (X,), dynamic_shapes=(batch,))
    [result] = quantized(program, [torch.randn(5, 4)]).graph.output_node().args[0]
    assert result.meta["val"].shape == (20,)


def test_every_form_of_calibration_gives_the_same_program():
    def one_buffer():
        buffer = torch.empty_like(X)
        for gain in (3, 1):
            yield buffer.copy_(gain * X), X

    expected = quantizations(quantized(Difference(), [(3 * X, X), (X, X)]))
    for calibration in [
        one_buffer(),
        [[3 * X.double().numpy(), X.numpy()], [X, X]],
        [{"x": 3 * X, "y": X}, {"y": X, "x": X}],
        [(X, X), (3 * X[:1], X[:1]), (torch.cat([X, X, 3 * X]), torch.cat([X, X, X]))],
    ]:
        assert quantizations(quantized(Difference(), calibration)) == expected


def test_an_in_place_op_on_the_input_changes_no_sample():
    sample = X.clone()
    program = quantized(nn.ReLU(inplace=True), [sample])
    torch.testing.assert_close(program.module()(sample), X.relu(), rtol=0, atol=0.02)
    assert torch.equal(sample, X)


@pytest.mark.parametrize(
    ("model", "calibration", "options", "message"),
    [
        (network, [], {}, "calibration is empty"),
        (network, None, {}, "must be an iterable"),
        (network, [np.array(["a"])], {}, "not of numbers"),
        (network, [X, X * torch.nan], {}, "sample 1, 'input.*NaN"),
        (network, [X, X - torch.inf], {}, "input 'input.*infinity"),
        (network, [X, X.T], {}, r"sample 1.*\(4, 2\), but the model takes \(2, 4\)"),
        (network, [X, X.long()], {}, "sample 1.*torch.int64"),
        (network, [X, (X, X)], {}, "sample 1 has 2 inputs, but the model takes 1"),
        (network, [X.T], {}, r"cannot export .* \[\[4, 2\]\]"),
        (network, [X], {"activations": "int4"}, "choose from auto, int8, int16"),
        (network, [X], {"target": "u55"}, "unknown target"),
        (network, [X], {"target_sqnr": float("nan")}, "number of decibels"),
        (network, [X], {"overrides": {"0": "float"}}, "unknown width"),
        (network, [X], {"overrides": {"0x": "int16"}}, "did you mean '0'"),
        (lambda: "model.pt2", [X], {}, "model.pt2: error: cannot read it"),
        (lambda: torch.export.export(network(), (X,)), [X], {}, "training mode"),
        (lambda: quantized(network(), [X]), [X], {}, "already quantized"),
        (lambda: nn.Linear(4, 4).double(), [X], {}, r"call model.float\(\)"),
        (network, [X], {"weights": "int2"}, "choose from int8, int4"),
        (network, [X], {"weights": {"9": "int4"}}, "weights names '9'"),
        (network, [X], {"max_slowdown": 0.5}, "from 1 up"),
        (network, [X], {"max_slowdown": 2}, "no widths to choose in int8"),
        (network, [X], {"min_sqnr": "6"}, "min_sqnr must be a number"),
        (lambda: Lambda(torch.log), [X], {}, r"'log' \(.*harness.py:\d+\) holds NaN"),
        (lambda: Lambda(lambda x: x + torch.randn(4)), [X], {}, "random numbers"),
        (lambda: nn.Embedding(2, 2), [torch.tensor([5])], {}, "'embedding'.* fails on"),
    ],
)
def test_bad_input(model, calibration, options, message):
    with pytest.raises(InputError, match=message):
        quantized(model(), calibration, **options)


def test_success_prints_the_summary_alone():
    script = (
        "import torch, tosa_rescale; tosa_rescale.quantize(torch.nn.GRU(4, 4), [torch.ones(2, 4)])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout == ""
    [line] = done.stderr.splitlines()
    assert "dB SQNR" in line
