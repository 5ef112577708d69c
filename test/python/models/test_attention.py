"""Each way to mask attention. A mask's huge values must not coarsen the scores."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import tosa_rescale
from benchmarks.accuracy import sqnr
from models.harness import Lambda, assert_accurate

TOKENS = 8
LOWEST = torch.finfo(torch.float32).min


def scores_of(x):
    return x @ x.flip(1).transpose(1, 2) / 4


def additive(x, mask):
    return torch.softmax(scores_of(x) + mask, -1)


def from_ones(x, ones):
    return additive(x, (1 - ones)[:, None, :] * LOWEST)


def filled(x, keep):
    return torch.softmax(scores_of(x).masked_fill(~keep, -torch.inf), -1)


def causal_and_padded(x, mask):
    return torch.softmax(scores_of(x) + torch.full((TOKENS, TOKENS), -torch.inf).triu(1) + mask, -1)


def fused(x, keep):
    return functional.scaled_dot_product_attention(x, x.flip(1), x, keep)


def multihead(x, keep, layer):
    return layer(x, x, x, key_padding_mask=~keep)[0]


def encoder(x, keep, layer):
    return layer(x, src_key_padding_mask=~keep)


# Each case's model, and how it wants the mask that is given as booleans.
CASES = {
    "additive": (lambda: Lambda(additive), lambda keep: torch.where(keep, 0, -torch.inf)),
    "integer_ones": (lambda: Lambda(from_ones), torch.Tensor.long),
    "float_ones": (lambda: Lambda(from_ones), torch.Tensor.float),
    "filled": (lambda: Lambda(filled), torch.clone),
    "causal": (lambda: Lambda(causal_and_padded), lambda keep: torch.where(keep, 0, -1e4)),
    "fused": (lambda: Lambda(fused), torch.clone),
    "multihead": (
        lambda: Lambda(multihead, layer=nn.MultiheadAttention(16, 2, batch_first=True)),
        torch.clone,
    ),
    "encoder": (
        lambda: Lambda(encoder, layer=nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)),
        torch.clone,
    ),
}


def padded(to_mask, lengths):
    return [(torch.randn(1, TOKENS, 16), to_mask(torch.arange(TOKENS)[None] < n)) for n in lengths]


@pytest.mark.parametrize(
    ("name", "width"),
    [*((name, "int8") for name in CASES), ("additive", "int16"), ("filled", "int16")],
)
def test_masked_attention(name, width):
    build, to_mask = CASES[name]
    assert_accurate(build(), padded(to_mask, range(2, TOKENS + 1)), width)


@pytest.mark.parametrize("name", ["additive", "integer_ones", "fused"])
def test_a_mask_works_though_calibration_had_no_padding(name):
    build, to_mask = CASES[name]
    model = build()
    program = tosa_rescale.quantize(model, padded(to_mask, 8 * [TOKENS]), "int8", verbose=False)
    [inputs] = padded(to_mask, [3])
    assert sqnr(model(*inputs), program.module()(*inputs)) > 25
