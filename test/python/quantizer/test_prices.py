"""What the search takes int16 to cost, beside what Vela estimates."""

import pytest
import torch
from torch import nn

import tosa_rescale
from models.harness import Lambda, normal
from quantizer.reading import quantized
from tosa_rescale.arm.vela import estimate
from tosa_rescale.native import TARGETS
from tosa_rescale.quantizer import pipeline
from tosa_rescale.quantizer.widening import Prices

TARGET, TOKENS = "ethos-u85", (1, 128, 128)


def masked_softmax():
    mask = torch.full(TOKENS[1:], -1e9).triu(1)
    return Lambda(lambda x, mask: (x + mask).softmax(-1), mask=mask)


@pytest.mark.parametrize(
    ("build", "shape", "wide"),
    [
        (masked_softmax, TOKENS, ["softmax"]),
        (masked_softmax, TOKENS, ["inputs_0", "softmax"]),
        (lambda: nn.LayerNorm(128), TOKENS, ["layer_norm"]),
        (lambda: nn.LayerNorm(128), TOKENS, ["input_1", "layer_norm"]),
        (lambda: nn.Linear(576, 1024), (1, 576), ["input_1"]),
    ],
)
def test_a_price_covers_the_cycles(build, shape, wide, monkeypatch):
    """With one side wide, an op may be cheaper than its price."""
    model, samples, prices = build(), normal(shape, count=2), []

    def cycles(names):
        def choose(_, draft, *__):
            sites = [x for x in draft.layout.sites if x.sources[0].name in names]
            assert len(sites) == len(names)
            prices.append(Prices(draft.layout.sites, TARGETS[TARGET]).total(sites))
            return draft.plan.widened(sites), []

        monkeypatch.setattr(pipeline, "_choose_widths", choose)
        program = quantized(model, samples, target=TARGET)
        return estimate(tosa_rescale.compile(program, TARGET).flatbuffer, TARGET).cycles

    added = cycles(wide) - cycles([])
    assert prices[0] >= 0.75 * added
    assert len(wide) == 1 or prices[0] <= 1.5 * added
