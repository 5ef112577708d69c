"""The benchmark's models, each with calibration inputs and inputs that calibration never sees."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from . import blocks, data, transformer, vision

Inputs = tuple[Tensor, ...]
Recipe = Callable[[], tuple[nn.Module, list[Inputs]]]

CALIBRATION_SAMPLES = 8
SAMPLES = 12
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_FEATURES = (1, 32, 32, 32)


@dataclass(frozen=True)
class Workload:
    model: nn.Module
    calibration: list[Inputs]
    held_out: list[Inputs]


def _classifier(build: Callable[[], nn.Module], repository: str) -> tuple[nn.Module, list[Inputs]]:
    model = build()
    model.load_state_dict(data.checkpoint(repository))
    return model, [(image,) for image in data.photographs(SAMPLES)]


def _minilm(layers: int, with_lookup: bool) -> tuple[nn.Module, list[Inputs]]:
    checkpoint = data.checkpoint(_MINILM)
    words = checkpoint["embeddings.word_embeddings.weight"]
    model = transformer.Bert(layers, len(words) if with_lookup else 0)
    model.load_checkpoint(checkpoint)
    return model, [(ids if with_lookup else words[ids],) for ids in data.passages(_MINILM)]


def untrained(build: Callable[[], nn.Module], *shapes: tuple[int, ...], gain: float = 1) -> Recipe:
    """Random weights and normal inputs. Each input is narrower than the last: no scales match."""

    def recipe() -> tuple[nn.Module, list[Inputs]]:
        model = build()
        samples = [
            tuple(gain * 0.6**index * torch.randn(shape) for index, shape in enumerate(shapes))
            for _ in range(SAMPLES)
        ]
        # Without real statistics in its batch norms, an untrained network's signal dies away.
        batches = [torch.cat(column) for column in zip(*samples, strict=True)]
        norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
        if norms:
            for norm in norms:
                norm.momentum = 1.0
            with torch.no_grad():
                model(*batches)
        return model, samples

    return recipe


WHOLE_MODELS: dict[str, Recipe] = {
    "resnet18": partial(_classifier, vision.ResNet18, "timm/resnet18.a1_in1k"),
    "mobilenetv2": partial(_classifier, vision.MobileNetV2, "timm/mobilenetv2_100.ra_in1k"),
    "mobilenetv3": partial(_classifier, vision.MobileNetV3, "timm/mobilenetv3_small_100.lamb_in1k"),
    "minilm2": partial(_minilm, layers=2, with_lookup=False),
    "minilm": partial(_minilm, layers=6, with_lookup=True),
    "keyword_spotter": untrained(vision.keyword_spotter, (1, 1, 49, 10)),
    "vit": untrained(transformer.VisionTransformer, (1, 3, 64, 64)),
}

BLOCKS: dict[str, Recipe] = {
    "add": untrained(blocks.Add, _FEATURES, _FEATURES),
    "chain": untrained(blocks.ElementwiseChain, _FEATURES, _FEATURES, _FEATURES),
    "maximum": untrained(blocks.Maximum, _FEATURES, _FEATURES),
    "hardswish": untrained(nn.Hardswish, _FEATURES, gain=2),
    "gelu": untrained(nn.GELU, _FEATURES, gain=2),
    "silu": untrained(nn.SiLU, _FEATURES, gain=2),
    "mish": untrained(blocks.Mish, _FEATURES),
    "squeeze_excite": untrained(partial(vision.SqueezeExcite, 240, 64), (1, 240, 14, 14)),
    "efficientnet_block": untrained(vision.efficientnet_block, (1, 40, 28, 28)),
    "layer_norm": untrained(partial(blocks.layer_norm, 384), (1, 64, 384)),
    "softmax": untrained(partial(nn.Softmax, -1), (1, 12, 64, 64), gain=2),
    "lstm_cell": untrained(partial(blocks.LstmCell, 128), *3 * [(1, 128)]),
    "gru_cell": untrained(partial(blocks.GruCell, 128), *2 * [(1, 128)]),
}

RECIPES = WHOLE_MODELS | BLOCKS


def prepare(recipe: Recipe) -> Workload:
    """Follows a recipe from a fixed seed, so that every process gets the same workload."""
    torch.manual_seed(0)
    model, samples = recipe()
    model.eval().requires_grad_(False)
    return Workload(model, samples[:CALIBRATION_SAMPLES], samples[CALIBRATION_SAMPLES:])
