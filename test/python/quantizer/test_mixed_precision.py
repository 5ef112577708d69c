"""`activations="auto"` and `overrides`."""

import pytest
import torch
from torch import nn

import tosa_rescale
from benchmarks.accuracy import sqnr
from models.harness import Lambda, normal
from quantizer.reading import quantized, widths
from tosa_rescale.quantizer import improve, search


def chain():
    return nn.Sequential(*(nn.Linear(16, 16) for _ in range(4))).requires_grad_(False)


def chain_with_an_outlier():
    """The second layer has one huge channel, which the third ignores."""
    model = chain()
    model[1].bias[0] = 500
    model[2].weight[:, 0] = 0
    return model


@pytest.fixture(autouse=True)
def _only_widths_help(monkeypatch):
    """An offset or a clipped range would cure that channel."""
    monkeypatch.setattr(improve, "_with_gains", lambda *_: None)
    monkeypatch.setattr(improve, "_with_clipping", lambda draft, _, noise: (draft.plan, noise))


def summary(program):
    return program.graph_module.meta["quantization"]


def test_int8_stays_where_it_is_enough(capsys):
    program = tosa_rescale.quantize(chain(), normal((8, 16)))
    assert widths(program) == [8] * 5
    assert capsys.readouterr() == ("", f"{summary(program)}\n")


def test_only_the_harmful_tensor_is_widened():
    model, samples = chain_with_an_outlier(), normal((8, 16), count=20)
    assert summary(quantized(model, samples)).sqnr < 15
    program = quantized(model, samples, "auto")
    assert widths(program) == [8, 8, 16, 8, 8]
    simulate = program.module()
    measured = min(sqnr(model(*x), simulate(*x)) for x in samples)
    assert summary(program).sqnr == pytest.approx(measured, abs=0.05)
    assert measured >= 25


def test_a_target_out_of_reach_settles_near_all_int16():
    model, samples = chain(), normal((8, 16))
    ceiling = summary(quantized(model, samples, "int16")).sqnr
    program = quantized(model, samples, "auto", target_sqnr=200)
    assert summary(program).sqnr >= ceiling - 2 > summary(quantized(model, samples)).sqnr


def test_the_usual_target_is_given_up_if_it_is_dear_and_a_named_one_is_not(monkeypatch):
    monkeypatch.setattr(search, "_CYCLES_TO_SPARE", 0)
    monkeypatch.setattr(search, "_USUAL_SLOWDOWN", 0)
    model, samples = chain_with_an_outlier(), normal((8, 16))
    assert widths(quantized(model, samples, "auto")) == [8, 8, 16, 8, 8]  # Or it would be ruined.
    model[1].bias[0] = 70
    with pytest.warns(UserWarning, match="pass target_sqnr=25 to reach that"):
        assert widths(quantized(model, samples, "auto")) == [8] * 5
    assert summary(quantized(model, samples, "auto", target_sqnr=25)).sqnr >= 25


def test_a_small_output_counts_as_much_as_a_large_one():
    model = Lambda(lambda x, a, b: (1e4 * a(x), b(x)), a=chain(), b=chain_with_an_outlier())
    assert 16 in widths(quantized(model, normal((8, 16)), "auto"))


def test_a_classifier_is_judged_by_the_scores_behind_its_argmax():
    model = Lambda(lambda x, net: net(x).argmax(-1), net=chain_with_an_outlier())
    assert widths(quantized(model, normal((8, 16)), "auto")) == [8, 8, 16, 8, 8]


@pytest.mark.parametrize(
    ("activations", "overrides", "expected"),
    [
        ("int8", {"2": "int16"}, [8, 8, 16, 16, 8]),
        ("int8", {"": "int16", "3": "int8"}, [16, 16, 16, 16, 8]),
        ("auto", {"1": "int8"}, [8, 8, 8, 8, 8]),
    ],
)
def test_overrides(activations, overrides, expected):
    model, samples = chain_with_an_outlier(), normal((8, 16))
    program = quantized(model, samples, activations, overrides=overrides, min_sqnr=0)
    assert widths(program) == expected


def test_an_override_finds_a_folded_batch_norm():
    model = nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.ReLU(), nn.Conv1d(4, 4, 1))
    assert widths(quantized(model, normal((1, 4, 4)), overrides={"1": "int16"})) == [16, 16, 8]


def test_an_override_finds_a_layer_in_a_branch():
    def choose(x, head):
        return torch.cond(x[0] > 0, head, torch.tanh, (x,))

    model = Lambda(choose, head=nn.Linear(4, 4))
    assert widths(quantized(model, normal((4,)), overrides={"head": "int16"}))[-1] == 16
