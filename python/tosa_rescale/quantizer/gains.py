"""Gives a tensor's small channels a larger share of its one range, with gains and offsets."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ..pytorch.graphs import argument_of, op_of
from .channels import CAPPED_RECTIFIERS, ChannelSet, find_gain_sets, is_depthwise, parameters_of
from .editing import constant_of
from .model import Clip, Model
from .ops import aten, groups_of
from .plan import Affine
from .profiles import Profile, profile_channels
from .weights import operand_of

# A channel that fills a share r of the range gets a gain of r to the minus one of these powers.
# Only a depthwise reader takes the higher ones. Any other has to round the weights that undo the
# gains with one scale for all of them.
_POWERS, _DEPTHWISE_POWERS = (0.25, 0.5), (0.25, 0.5, 0.75, 1.0)
_LARGEST_GAIN = 32.0
# Gains risk saturation on unseen data. They must remove this share of the noise of all the sets.
_LEAST_BENEFIT = 0.003


class Equalization(NamedTuple):
    affines: dict[Node, Affine]
    constants: dict[Node, Tensor]  # The weights and biases that change.


class _Proposal(NamedTuple):
    affines: dict[Node, Affine]
    noise_before: float
    noise_after: float


def equalize(
    model: Model,
    layers: Collection[Node],
    narrow: Collection[Node],
    quantized: Collection[Node],
    clips: Sequence[Clip],
) -> Equalization:
    """Spares the `narrow` layers, whose weights have too few codes to undo any gains."""
    sets = [
        channels
        for channels in find_gain_sets(model.module, layers)
        if channels.axes.keys().isdisjoint(model.measured)
        if all(is_depthwise(reader) or reader not in narrow for reader in channels.readers)
    ]
    profiles = profile_channels(model, {x: a for c in sets for x, a in c.axes.items()}, clips)
    proposals = {
        c: _propose(c, profiles, quantized) for c in sets if c.axes.keys() <= profiles.keys()
    }
    least = _LEAST_BENEFIT * sum(proposal.noise_before for proposal in proposals.values())
    result = Equalization({}, {})
    for channels, (affines, before, after) in proposals.items():
        if before - after > least:
            result.affines.update(affines)
            _fold_gains(channels, affines, result.constants)
    return result


def _propose(
    channels: ChannelSet, profiles: Mapping[Node, Profile], quantized: Collection[Node]
) -> _Proposal:
    """Gains of at least 1, under which no tensor's range grows."""
    centres = _centres(channels, profiles)
    bounded = [x for x in channels.axes if x in quantized or op_of(x) in CAPPED_RECTIFIERS]
    # As [tensor and side, half of the frames, channel].
    reaches = torch.stack(
        [profiles[x].highs - centres[x] for x in bounded]
        + [centres[x] - profiles[x].lows for x in bounded]
    ).clamp(min=0)
    shares = (reaches / reaches.amax((1, 2), keepdim=True)).nan_to_num(0).amax(0)

    def noise(gain: Tensor, centred: bool) -> float:
        total = 0.0
        for node in bounded:
            lows, highs, *_, sensitivity = vars(profiles[node]).values()
            centre = centres[node] * centred
            span = (gain * (highs - centre)).max().clamp(min=0)
            span -= (gain * (lows - centre)).min().clamp(max=0)
            total += float((sensitivity * (span / gain) ** 2).sum())
        return total

    powers = _DEPTHWISE_POWERS if all(map(is_depthwise, channels.readers)) else _POWERS
    gain = min((_safe_gains(shares, x) for x in powers), key=lambda x: noise(x, True))
    affines = {x: Affine(axis, gain, -gain * centres[x]) for x, axis in channels.axes.items()}
    return _Proposal(affines, noise(torch.ones_like(gain), False), noise(gain, True))


def _safe_gains(shares: Tensor, power: float) -> Tensor:
    """With the room that gains from one half of the frames would have needed in the other."""

    def gains_for(share: Tensor) -> Tensor:
        # A channel that never left zero gains nothing, and may be large on other data.
        return torch.where(share > 0, share**-power, 1).clamp(max=_LARGEST_GAIN)

    overshoot = (gains_for(shares) * shares.flip(0)).max().clamp(min=1)
    return (gains_for(shares.amax(0)) / overshoot).clamp(min=1)


def _centres(channels: ChannelSet, profiles: Mapping[Node, Profile]) -> dict[Node, Tensor]:
    """What is taken off each tensor: each writer's mean, and what the other ops make of those."""
    if not channels.allows_offsets:
        return {node: torch.zeros_like(profiles[node].mean) for node in channels.axes}
    centres: dict[Node, Tensor] = {}
    for node in channels.axes:
        if node in channels.writers:
            centres[node] = profiles[node].mean
        elif op_of(node) in (aten.add, aten.sub):
            first, second = (centres[argument_of(node, index)] for index in (0, 1))
            centres[node] = first + second if op_of(node) is aten.add else first - second
        else:
            centres[node] = centres[argument_of(node, 0)]
    return centres


def _fold_gains(
    channels: ChannelSet, affines: Mapping[Node, Affine], constants: dict[Node, Tensor]
) -> None:
    """Puts the changed weights and biases into `constants`."""
    for writer in channels.writers:
        _, gain, offset = affines[writer]
        weight_at, bias_at = parameters_of(writer)
        weight = operand_of(writer, weight_at, constants)
        constants[argument_of(writer, weight_at)] = weight * gain.view(-1, *_ones(weight, 1))
        if constant_of(bias := argument_of(writer, bias_at)) is not None:
            constants[bias] = operand_of(writer, bias_at, constants) * gain + offset
    for reader in channels.readers:
        _, gain, offset = affines[argument_of(reader, 0)]
        weight = operand_of(reader, 1, constants)
        weight = constants[argument_of(reader, 1)] = weight / by_weight(reader, weight, gain)
        if offset.any():
            shift = (weight * by_weight(reader, weight, offset)).flatten(1).sum(1)
            constants[argument_of(reader, 2)] = operand_of(reader, 2, constants) - shift


def by_weight(layer: Node, weight: Tensor, of_inputs: Tensor) -> Tensor:
    """For each weight, the value that belongs to the input channel which it multiplies."""
    groups = groups_of(layer)
    rows = of_inputs.view(groups, -1).repeat_interleave(len(weight) // groups, 0)
    return rows.view(*rows.shape, *_ones(weight, 2))


def _ones(weight: Tensor, leading: int) -> list[int]:
    return [1] * (weight.dim() - leading)
