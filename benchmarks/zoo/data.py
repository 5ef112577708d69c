"""Pretrained weights and real inputs."""

from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

_IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_IMAGENET_DEVIATION = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def checkpoint(repository: str) -> dict[str, Tensor]:
    return load_file(hf_hub_download(repository, "model.safetensors"))


def normalized(pixels: Tensor) -> Tensor:
    """From channels-first bytes to what an ImageNet model takes."""
    return (pixels / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION


def photographs(count: int, side: int = 224) -> list[Tensor]:
    """Random square crops of scikit-learn's two photographs, normalized as for ImageNet."""
    photos = [torch.tensor(pixels).permute(2, 0, 1) for pixels in load_sample_images().images]
    crops = []
    for index in range(count):
        photo = normalized(photos[index % len(photos)])
        size = int(torch.randint(224, photo.shape[1], ()))
        top, left = (int(torch.randint(extent - size, ())) for extent in photo.shape[1:])
        crop = photo[None, :, top : top + size, left : left + size]
        crops.append(functional.interpolate(crop, side, mode="bilinear", antialias=True))
    return [crop.contiguous() for crop in crops]


def passages(repository: str, tokens: int = 64) -> list[Tensor]:
    """The token numbers of each passage, repeated and cut to length so that none is padding."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(tokens)
    lines = Path(__file__).with_name("passages.txt").read_text(encoding="utf-8").splitlines()
    return [torch.tensor([tokenizer.encode(f"{line} {line}").ids]) for line in lines]
