"""The accuracy figure holds for each sample and each part of an output."""

import pytest
import torch

from models.harness import Lambda
from tosa_rescale.pytorch.accuracy import Reference


def worst(expected, actual, results=None):
    return Reference([[x] for x in expected], results).worst([[x] for x in actual])


def test_a_loud_sample_does_not_hide_the_others():
    expected = torch.randn(8, 1, 64)
    expected[3] *= 1000
    actual = expected.clone()
    actual[5] *= 0.9
    found = worst(expected, actual)
    assert (found.sqnr, found.place) == (pytest.approx(20, abs=0.01), "output 0 of sample 5")


def test_a_scalar_that_passes_through_zero_is_judged_by_its_typical_size():
    expected = torch.tensor([[1.0], [-1], [1e-6], [1]])
    assert worst(expected, expected + 0.01).sqnr == pytest.approx(40, abs=0.01)


def test_small_channels_are_a_part():
    expected = torch.randn(16, 1, 6, 5) * torch.tensor([640, 640, 640, 640, 1, 1])[:, None]
    actual = expected.clone()
    actual[:, :, 4:] = 0
    found = worst(expected, actual)
    assert (found.sqnr, found.part) == (pytest.approx(0, abs=1e-3), "[:, 4:6, :]")


def test_a_dead_feature_of_an_embedding_is_no_part():
    expected = torch.randn(8, 4, 384)
    expected[..., 319] *= 1e-5
    assert worst(expected, (expected * 256).round() / 256).sqnr > 50


def assigned(x):
    y = x.clone()
    y[:, 63:] = x[:, :1].tanh()
    return y


@pytest.mark.parametrize(
    "function", [lambda x: 2 * torch.cat([x[:, 1:], x[:, :1].tanh()], 1), assigned]
)
def test_each_operand_of_a_join_is_a_part(function):
    program = torch.export.export(Lambda(function), (torch.ones(1, 64),)).run_decompositions({})
    expected = torch.ones(8, 1, 64)
    actual = expected.clone()
    actual[..., 63] = 0.9
    found = worst(expected, actual, program.graph.output_node().args[0])
    assert (found.sqnr, found.part) == (pytest.approx(20, abs=0.01), "[:, 63:64]")


def test_unlikely_classes_are_no_part():
    program = torch.export.export(torch.nn.Softmax(-1), (torch.ones(1, 8),))
    expected = (torch.randn(32, 1, 8) / 4 + 2 * torch.arange(8)).softmax(-1)
    found = worst(expected, (expected * 256).round() / 256, program.graph.output_node().args[0])
    assert found.sqnr > 40
