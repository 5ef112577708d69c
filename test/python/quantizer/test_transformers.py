"""The steps for a transformer's outliers: a rotated stream, and tensors that are taken apart."""

import pytest
import torch
from torch import nn

import tosa_rescale
from benchmarks.accuracy import sqnr
from benchmarks.zoo.transformer import EncoderLayer
from models.harness import Lambda, normal
from quantizer.test_improvements import gain_from

WIDTH, TOKENS = 64, 16
FEATURES = (1, TOKENS, 8)


def with_a_large_channel(layer):
    layer.weight.data[3] *= 40
    return layer


def pre_norm(norm, embed=None):
    """One channel of its stream is far the largest, and the norms' gains undo that."""

    def model(x, embed, first, branch, second, head):
        stream = embed(x)
        return head(second(stream + branch(first(stream)).tanh() @ torch.eye(WIDTH) / 8))

    first, second = norm(WIDTH), norm(WIDTH)
    for each in (first, second):
        each.weight.data.uniform_(3, 5)[3] = 0.1
    embed = embed or with_a_large_channel(nn.Linear(8, WIDTH))
    parts = {"branch": nn.Linear(WIDTH, WIDTH), "head": nn.Linear(WIDTH, 8)}
    return Lambda(model, embed=embed, first=first, second=second, **parts).requires_grad_(False)


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm])
def test_a_stream_is_rotated(norm, monkeypatch):
    model, samples = pre_norm(norm), normal(FEATURES, count=20)
    program, gain = gain_from("_with_rotation", model, samples, monkeypatch)
    assert gain > 4
    assert tosa_rescale.verify(program, samples[:2], float_model=model).passed


def test_a_stream_that_starts_with_a_lookup_is_rotated(monkeypatch):
    words = nn.Embedding(50, WIDTH)
    words.weight.data[:, 3] *= 40
    samples = [(torch.randint(50, (1, TOKENS)),) for _ in range(20)]
    _, gain = gain_from("_with_rotation", pre_norm(nn.RMSNorm, words), samples, monkeypatch)
    assert gain > 4


def post_norm():
    """As in BERT, one neuron writes a huge value to one channel, which a norm's gain undoes."""
    layers = [EncoderLayer(2 * WIDTH, 2) for _ in range(2)]
    for layer in layers:
        layer.expand.weight.data[5] *= 15
        layer.expand.bias.data[5] = -10
        layer.contract.weight.data[3, 5] = 10
        layer.attention_norm.weight.data[7] = 20
        layer.expand.weight.data[:, 7] /= 20
        layer.output_norm.weight.data[[3, 7]] = 0.1
    return nn.Sequential(nn.Linear(8, 2 * WIDTH), *layers).requires_grad_(False)


def test_outliers_are_taken_apart(monkeypatch):
    model, samples = post_norm(), normal(FEATURES, count=16)
    options = {"activations": "auto", "target": "ethos-u85", "max_slowdown": 1.4}
    program, gain = gain_from("_with_outliers_apart", model, samples, monkeypatch, **options)
    assert gain > 3
    promised = program.graph_module.meta["quantization"].sqnr
    names = {node.name for node in program.graph.nodes}
    assert {"layer_norm_group0", "linear_6_group0", "linear_6_group1"} <= names
    for target in ("ethos-u55", "ethos-u85"):
        firmware = tosa_rescale.compile(program, target).build(f"{target}-256")
        assert sqnr(model(*samples[4]), firmware.run(*samples[4])) > promised - 0.5
    assert tosa_rescale.verify(program, samples[4:6], float_model=model).passed
