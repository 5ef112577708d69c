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
# With fewer patches for each element than this, only the separable part of a covariance is used.
_PATCHES_TO_TRUST = 8
# Each variance gains these shares of itself and of the mean: an input that never varied may yet.
_LEAST_DAMPING, _LEAST_VARIANCE = 0.01, 1e-3
# With no more patches than channels, it gains all of itself and this share of the mean.
_VARIANCE_IF_UNSEEN = 0.1


@dataclass
class LayerInput:
    """Sums over the frames. A patch is what one row of the weights is multiplied with.

    Patches are cut into blocks as by `as_blocks`. `products` has each block's Gram matrix.
    """

    total: Tensor
    taps: int  # The elements of a patch that come from one channel.
    frames: int = 0
    patch_total: Tensor | None = None
    products: Tensor | None = None
    patches: int = 0

    @property
    def mean(self) -> Tensor:
        return self.total / self.frames

    def covariance(self) -> Tensor | None:
        """Of each block, as far as it holds for unseen data. The bias makes up for the mean."""
        if self.products is None or self.patch_total is None:
            return None
        mean = self.patch_total / self.patches
        seen = self.products / self.patches - mean[:, :, None] * mean[:, None, :]
        seen = seen.double().nan_to_num(0, 0, 0)
        doubt = min(_PATCHES_TO_TRUST * seen.shape[-1] / self.patches, 1)
        return _damped(seen.lerp(self._separable(seen), doubt), _LEAST_DAMPING, _LEAST_VARIANCE)

    def _separable(self, covariance: Tensor) -> Tensor:
        """The Kronecker product of the channels' and the taps' covariances.

        It has far fewer unknowns. With the whole, errors would be moved to directions that the few
        samples happened not to show.
        """
        channels = covariance.shape[-1] // self.taps
        by_tap = covariance.view(-1, channels, self.taps, channels, self.taps)
        of_channels = torch.einsum("bctdt->bcd", by_tap)
        of_taps = torch.einsum("bcsct->bst", by_tap)
        of_taps = (of_taps / torch.einsum("btt->b", of_taps)[:, None, None]).nan_to_num(0, 0, 0)
        unseen = min(channels / self.patches, 1)
        of_channels = _damped(of_channels, unseen, unseen * _VARIANCE_IF_UNSEEN)
        return torch.einsum("bcd,bst->bcsdt", of_channels, of_taps).reshape_as(covariance)

    def add_patches(self, patches: Tensor) -> None:
        patches = as_blocks(patches, self.taps)
        if self.products is None or self.patch_total is None:
            self.patch_total, self.products = patches.sum(1), patches.mT @ patches
        else:
            self.patch_total += patches.sum(1)
            self.products.baddbmm_(patches.mT, patches)
        self.patches += patches.shape[1]


def _damped(covariance: Tensor, share_of_own: float, share_of_mean: float) -> Tensor:
    variances = covariance.diagonal(dim1=1, dim2=2).clamp(min=0)
    added = share_of_own * variances + share_of_mean * variances.mean(1, keepdim=True)
    return covariance + torch.diag_embed(added)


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
                found[layer] = LayerInput(torch.zeros_like(value), taps_of(layer))
            found[layer].total += value
            found[layer].frames += 1
            if op_of(layer) not in TRANSPOSED_CONVOLUTIONS:
                found[layer].add_patches(some_patches(layer, value, generator))
        return value

    for _, frame in model.numbered(clips):
        execute(model.module, frame, visit)
    return found


def taps_of(layer: Node) -> int:
    """A kernel that no block can hold counts as so many channels."""
    taps = shape_of(argument_of(layer, 1))[2:].numel()
    return taps if taps <= _LONGEST_BLOCK else 1


def as_blocks(rows: Tensor, taps: int) -> Tensor:
    """[groups, rows, length] as [groups * blocks, rows, block length], of whole channels."""
    count = math.ceil(rows.shape[-1] / (_LONGEST_BLOCK // taps * taps))
    padded = functional.pad(rows, (0, -rows.shape[-1] % (count * taps)))
    return padded.reshape(*rows.shape[:2], count, -1).transpose(1, 2).flatten(0, 1)


def from_blocks(blocks: Tensor, shape: torch.Size) -> Tensor:
    rows = blocks.reshape(shape[0], -1, *blocks.shape[1:]).transpose(1, 2).flatten(2)
    return rows[..., : shape[-1]]


def some_patches(layer: Node, value: Tensor, generator: torch.Generator) -> Tensor:
    """As [group, patch, element], from places drawn at random."""
    is_linear = op_of(layer) is aten.linear
    windows = value.reshape(-1, value.shape[-1]) if is_linear else _windows(layer, value)
    places = windows.shape[: max(windows.dim() // 2, 1)]
    count = min(
        max(2 * shape_of(argument_of(layer, 1))[1:].numel(), _FEWEST_PATCHES), _MOST_PATCHES
    )
    drawn = torch.randperm(places.numel(), generator=generator)[:count]
    patches = windows[torch.unravel_index(drawn, places)]
    return patches.reshape(len(drawn), groups_of(layer), -1).transpose(0, 1)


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
