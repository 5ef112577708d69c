"""The statistics of each layer's input that say which errors in its weights matter."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional

from ..pytorch.graphs import argument_of, op_of
from ..pytorch.interpreter import execute
from .editing import shape_of
from .model import Clip, Model
from .ops import TRANSPOSED_CONVOLUTIONS, aten, groups_of

# A longer row of weights is treated as several, which bounds the time and the memory.
_LONGEST_BLOCK = 1152
# A frame gives twice as many patches as they have elements, within these limits.
_FEWEST_PATCHES, _MOST_PATCHES = 96, 384


@dataclass
class LayerInput:
    """Sums over the frames. A patch is what one row of the weights is multiplied with.

    Patches are cut into blocks as by `as_blocks`. `products` has each block's Gram matrix.
    """

    total: Tensor
    frames: int = 0
    patch_total: Tensor | None = None
    products: Tensor | None = None
    patches: int = 0

    @property
    def mean(self) -> Tensor:
        return self.total / self.frames

    def covariance(self) -> Tensor | None:
        """The bias makes up for the mean, so only the variation about it counts."""
        if self.products is None or self.patch_total is None:
            return None
        mean = self.patch_total / self.patches
        return self.products / self.patches - mean[:, :, None] * mean[:, None, :]

    def add_patches(self, patches: Tensor) -> None:
        if self.products is None or self.patch_total is None:
            self.patch_total, self.products = patches.sum(1), patches.mT @ patches
        else:
            self.patch_total += patches.sum(1)
            self.products.baddbmm_(patches.mT, patches)
        self.patches += patches.shape[1]


def gather_inputs(
    model: Model, layers: Collection[Node], constants: Mapping[Node, Tensor], clips: Sequence[Clip]
) -> dict[Node, LayerInput]:
    """By layer. One in a branch that no frame takes is left out."""
    found: dict[Node, LayerInput] = {}
    generator = torch.Generator().manual_seed(0)

    def visit(node: Node, value: Tensor) -> Tensor:
        value = constants.get(node, value)
        for layer in (x for x in node.users if x in layers and x.args[0] is node):
            if layer not in found:
                found[layer] = LayerInput(torch.zeros_like(value))
            found[layer].total += value
            found[layer].frames += 1
            if op_of(layer) not in TRANSPOSED_CONVOLUTIONS:
                patches = _some_patches(layer, value, generator)
                found[layer].add_patches(as_blocks(patches.transpose(0, 1)))
        return value

    for _, frame in model.numbered(clips):
        execute(model.module, frame, visit)
    return found


def as_blocks(rows: Tensor) -> Tensor:
    """[groups, rows, length] as [groups * blocks, rows, block length], padded with zeros."""
    count = math.ceil(rows.shape[-1] / _LONGEST_BLOCK)
    padded = functional.pad(rows, (0, -rows.shape[-1] % count))
    return padded.reshape(*rows.shape[:2], count, -1).transpose(1, 2).flatten(0, 1)


def from_blocks(blocks: Tensor, shape: torch.Size) -> Tensor:
    rows = blocks.reshape(shape[0], -1, *blocks.shape[1:]).transpose(1, 2).flatten(2)
    return rows[..., : shape[-1]]


def _some_patches(layer: Node, value: Tensor, generator: torch.Generator) -> Tensor:
    """As [patch, group, element], from places drawn at random."""
    is_linear = op_of(layer) is aten.linear
    windows = value.reshape(-1, value.shape[-1]) if is_linear else _windows(layer, value)
    places = windows.shape[: max(windows.dim() // 2, 1)]
    count = min(
        max(2 * shape_of(argument_of(layer, 1))[1:].numel(), _FEWEST_PATCHES), _MOST_PATCHES
    )
    drawn = torch.randperm(places.numel(), generator=generator)[:count]
    patches = windows[torch.unravel_index(drawn, places)]
    return patches.reshape(len(drawn), groups_of(layer), -1)


def _windows(layer: Node, value: Tensor) -> Tensor:
    """A view of what a convolution reads, as [batch, *place, channel, *kernel]."""
    kernel = shape_of(argument_of(layer, 1))[2:]
    rank = len(kernel)
    strides, dilations = (_for_each_axis(argument_of(layer, i) or 1, rank) for i in (3, 5))
    reaches = [dilation * (size - 1) + 1 for dilation, size in zip(dilations, kernel, strict=True)]
    if (padding := argument_of(layer, 4)) == "same":
        ends = [((reach - 1) // 2, reach // 2) for reach in reaches]
    else:
        ends = [(x, x) for x in _for_each_axis(0 if padding == "valid" else padding or 0, rank)]
    windows = value.reshape(-1, *value.shape[-rank - 1 :])
    windows = functional.pad(windows, [end for pair in reversed(ends) for end in pair])
    for axis in range(rank):
        windows = windows.unfold(2 + axis, reaches[axis], strides[axis])[..., :: dilations[axis]]
    return windows.movedim(1, 1 + rank)


def _for_each_axis(given: int | Sequence[int], rank: int) -> list[int]:
    values = [given] if isinstance(given, int) else list(given)
    return values * (rank // len(values))
