"""PyTorch's layers and common idioms, from a float module to the reference model."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from models.harness import Lambda, assert_accurate, normal

MAP, SEQUENCE = (1, 4, 8, 8), (1, 6, 16)


def batch_norm(kind, channels):
    norm = kind(channels)
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    nn.init.uniform_(norm.weight, -1.5, 1.5)
    return norm


def in_place(x, conv):
    y = conv(x).relu_()
    y += x
    y[:, :2] *= 0.5
    return y


def written_layer_norm(x, gain):
    centred = x - x.mean(-1, keepdim=True)
    return centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5) * gain + gain


def written_rms_norm(x, gain):
    return gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def shared_convolution(x, conv, first, second):
    y = conv(x)
    return first(y) + second(conv(y)) + y


def case(build, *shapes):
    return lambda: (build(), normal(*shapes))


def function(body, *shapes, **builders):
    return case(lambda: Lambda(body, **{name: make() for name, make in builders.items()}), *shapes)


def masked_mean():
    model = Lambda(lambda x, mask: (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
    return model, [(torch.randn(SEQUENCE), (torch.arange(6)[None] <= n).long()) for n in range(6)]


def lookup():
    model = nn.Sequential(nn.Embedding(20, 16), nn.Linear(16, 16))
    return model, [(torch.randint(20, (1, 6)),) for _ in range(8)]


CASES = {
    "conv1d": case(
        lambda: nn.Sequential(
            nn.Conv1d(6, 8, 3, padding="same", dilation=2),
            batch_norm(nn.BatchNorm1d, 8),
            nn.MaxPool1d(2),
            nn.AvgPool1d(2),
        ),
        SEQUENCE,
    ),
    "transposed": case(
        lambda: nn.Sequential(
            nn.ConvTranspose2d(4, 6, 3, 2, 1, 1),
            batch_norm(nn.BatchNorm2d, 6),
            nn.ConvTranspose2d(6, 4, 2, groups=2),
            batch_norm(nn.BatchNorm2d, 4),
        ),
        MAP,
    ),
    "unfused_batch_norm": case(
        lambda: nn.Sequential(batch_norm(nn.BatchNorm2d, 4), nn.ReLU(), nn.Conv2d(4, 4, 1)), MAP
    ),
    "batch_norm_across_a_linear": case(
        lambda: nn.Sequential(nn.Linear(16, 6), batch_norm(nn.BatchNorm1d, 6)), SEQUENCE
    ),
    "shared_convolution": function(
        shared_convolution,
        MAP,
        conv=lambda: nn.Conv2d(4, 4, 1),
        first=lambda: batch_norm(nn.BatchNorm2d, 4),
        second=lambda: batch_norm(nn.BatchNorm2d, 4),
    ),
    "pools": case(
        lambda: nn.Sequential(
            nn.MaxPool2d(3, 1, 1), nn.AvgPool2d(3, 2, 1), nn.Dropout(), nn.AdaptiveMaxPool2d(2)
        ),
        MAP,
    ),
    "resize": case(
        lambda: nn.Sequential(
            nn.Upsample(scale_factor=2),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.PixelShuffle(2),
            nn.ReflectionPad2d(1),
        ),
        MAP,
    ),
    "activations": case(
        lambda: nn.Sequential(nn.PReLU(4), nn.GLU(), nn.ELU(), nn.Softplus(), nn.LogSoftmax(1)), MAP
    ),
    "norms": case(
        lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.RMSNorm(8)),
        MAP,
    ),
    "written_layer_norm": function(written_layer_norm, SEQUENCE, gain=lambda: torch.randn(16)),
    "written_rms_norm": function(written_rms_norm, SEQUENCE, gain=lambda: torch.randn(16)),
    "unit_vectors": function(lambda x: functional.normalize(x, dim=-1), SEQUENCE),
    "standard_scores": function(
        lambda x: (x - x.mean(-1, True)) / (x.std(-1, keepdim=True) + 1e-6), SEQUENCE
    ),
    "in_place": function(in_place, MAP, conv=lambda: nn.Conv2d(4, 4, 1)),
    "where": function(lambda x, y: torch.where(x > y, x, 0.9 * y), MAP, MAP),
    "cat": function(
        lambda x, y: functional.pad(torch.cat([x, 3 * y], 1), (1, 1), value=2), MAP, MAP
    ),
    "division": function(lambda x, y: x / (y.abs() + 1), MAP, MAP),
    "statistics": function(lambda x: x.std(-1) + x.amax(-1) - x.sum(-1), MAP),
    "products": function(
        lambda x, w, b: torch.einsum("bij,bkj->bik", x @ w + b, x),
        SEQUENCE,
        w=lambda: torch.randn(16, 16),
        b=lambda: torch.randn(16),
    ),
    "embedding": lookup,
    "masked_mean": masked_mean,
    "lstm": function(
        lambda x, rnn: rnn(x)[0], (3, 1, 16), rnn=lambda: nn.LSTM(16, 16, bidirectional=True)
    ),
    "gru": function(
        lambda x, rnn: rnn(x)[0], (1, 3, 16), rnn=lambda: nn.GRU(16, 16, batch_first=True)
    ),
    "cells": function(
        lambda x, lstm, gru: gru(*lstm(x)),
        (4, 16),
        lstm=lambda: nn.LSTMCell(16, 16),
        gru=lambda: nn.GRUCell(16, 16),
    ),
}


# These lower differently in int16. The rest would only repeat what the networks test.
IN_INT16 = [
    "transposed",
    "norms",
    "unit_vectors",
    "standard_scores",
    "division",
    "statistics",
    "embedding",
]


@pytest.mark.parametrize(
    ("name", "width"), [(name, "int8") for name in CASES] + [(name, "int16") for name in IN_INT16]
)
def test_layers(name, width):
    assert_accurate(*CASES[name](), width)
