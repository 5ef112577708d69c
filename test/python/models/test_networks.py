"""Small versions of the benchmark's networks, from PyTorch to the reference model."""

from functools import partial

import pytest
import torch
from torch.nn import functional

from benchmarks import zoo
from benchmarks.zoo import blocks, transformer, vision
from benchmarks.zoo.vision import Bottleneck
from models.harness import assert_accurate

IMAGE = (1, 3, 32, 32)
V2 = ([Bottleneck(8, 8)], [Bottleneck(24, 12, stride=2), Bottleneck(36, 12)])
V3 = (
    [Bottleneck(8, 8, 3, 2, 4, torch.relu)],
    [Bottleneck(24, 8, 5, 1, 8, functional.hardswish)],
)


def bert():
    model = transformer.Bert(layers=1, vocabulary=50, tokens=12, width=32, heads=4)
    return model, [(torch.randint(50, (1, 12)),) for _ in range(zoo.SAMPLES)]


RECIPES = {
    "resnet": zoo.untrained(partial(vision.ResNet18, 4, 64), (1, 3, 64, 64)),
    "mobilenetv2": zoo.untrained(partial(vision.MobileNetV2, V2, 32, 64), IMAGE),
    "mobilenetv3": zoo.untrained(partial(vision.MobileNetV3, V3, 32, 64), IMAGE),
    "efficientnet_block": zoo.untrained(partial(vision.efficientnet_block, 8), (1, 8, 8, 8)),
    "keyword_spotter": zoo.untrained(partial(vision.keyword_spotter, 8, 64), (1, 1, 49, 10)),
    "lstm_cell": zoo.untrained(partial(blocks.LstmCell, 64), *3 * [(1, 64)]),
    "gru_cell": zoo.untrained(partial(blocks.GruCell, 64), *2 * [(1, 64)]),
    "bert": bert,
    "vit": zoo.untrained(partial(transformer.VisionTransformer, 32, 8, 24, 2, 1), IMAGE),
}


@pytest.mark.parametrize("width", ["int8", "int16"])
@pytest.mark.parametrize("name", RECIPES)
def test_network(name, width):
    workload = zoo.prepare(RECIPES[name])
    assert_accurate(workload.model, workload.calibration, width)
