"""Splits the channels of a function such as SiLU into groups by size, each with its own table.

No gain passes through such a function, so small channels would share the steps of the largest.
Here the layer before it becomes one layer for each group, with a range of its own. Each group's
table multiplies by a gain, which the next layers undo. An NPU runs the groups in about the cycles
of the whole, since each writes its part of the one result.
"""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.fx import Node

from ..native import OpCosts, Target
from ..pytorch.graphs import argument_of, is_float
from .channels import ChannelSet, gain_set_after, is_depthwise, order_set_of
from .clipping import ends_of
from .costs import CHANNEL_GROUP, CYCLES_PER_OP, cycles_of, int8_cycles
from .editing import copy_of, shape_of
from .gains import by_weight
from .model import Clip, Model
from .ops import channel_axis
from .profiles import Profile, profile_channels
from .ranges import Choices, Layout
from .regrouping import Function, reorder, split
from .weights import INT8_LIMIT, operand_of

_MOST_GROUPS = 5
# An NPU computes this many channels at once.
_CHANNEL_BLOCK = CHANNEL_GROUP // 2
# A further group must remove this much noise over signal (-40 dB), and for each 1% that it adds to
# the model's cycles a fifth of what the default target allows.
_LEAST_BENEFIT, _BENEFIT_PER_SLOWDOWN = 1e-4, 0.06
# The tables share one zero point. These are the shares of their codes that may lie below it.
_NEGATIVE_SHARES = 2 ** (-torch.arange(2, 17) / 2)
_LARGEST_GAIN = 256.0
# The gains that fill the range are raised to one of these, to spare the weights that undo them.
_POWERS = (1, 0.8, 0.6, 0.4, 0.2)


@dataclass(frozen=True)
class _Sides:
    """A function's operand and result."""

    operand: Profile
    result: Profile

    def reordered(self, order: Tensor) -> "_Sides":
        return _Sides(self.operand.reordered(order), self.result.reordered(order))


def group_channels(
    model: Model,
    layout: Layout,
    choices: Choices,
    layers: Collection[Node],
    clips: Sequence[Clip],
    target: Target,
) -> Model | None:
    """A model with an equivalent graph, or None if no function is worth splitting."""
    families = families_of(model, layout, layers)
    functions = [function for _, family in families for function in family]
    axes = {f.layer: channel_axis(f.layer) for f in functions}
    axes |= {node: axis for f in functions for node, axis in f.readers.axes.items()}
    axes |= {x: channel_axis(x) for f in functions for x in f.readers.readers}
    profiles = profile_channels(model, axes, clips)
    ends = {x: ends_of(choices[site]["int8"]) for site in choices for x in site.sources}
    costs, total_cycles = target.int8_costs, int8_cycles(model.module, target)
    copies: dict[Node, Node] = {}
    module = copy_of(model.module, copies)
    splits: dict[Function, tuple[list[int], list[float]]] = {}
    for channels, family in families:
        sides = {
            f: _Sides(
                _clamped(profiles[f.layer], *ends[f.layer]), _with_followers(f, profiles, ends)
            )
            for f in family
            if f.layer in profiles and f.steps[-1] in profiles
        }
        prices = {f: _prices(f.layer, costs, total_cycles) for f in sides}
        order, cuts = _arrange(sides, prices)
        if cuts:
            reorder(channels.within(copies), order)
        for function, borders in cuts.items():
            readers = function.readers.readers
            gains = _gains(sides[function].result, order, borders, readers, profiles)
            splits[function.within(copies)] = (borders, gains)
    if not splits:
        return None
    split(splits)  # Last, since one family's reader may be a layer that another splits.
    return replace(model, module=module, measured=[copies[node] for node in model.measured])


def families_of(
    model: Model, layout: Layout, layers: Collection[Node]
) -> list[tuple[ChannelSet, list[Function]]]:
    """The functions that can be split, by the tensors with which they share an order."""
    steps_of: dict[Node, list[Node]] = {}
    for step, root in layout.stretches.root.items():
        steps_of.setdefault(root, []).append(step)
    families: list[tuple[ChannelSet, list[Function]]] = []
    for layer, steps in steps_of.items():
        quantized = [x for x in (layer, *steps) if x not in layout.stretches.inner]
        if layer not in layers or quantized != [layer, steps[-1]] or not is_float(steps[-1]):
            continue
        readers = gain_set_after(steps[-1], channel_axis(layer), layers)
        if readers is None or not set(layer.users) <= set(steps):
            continue
        family = next((x for x in families if layer in x[0].axes), None)
        if family is None and (channels := order_set_of(layer, layers)):
            families.append(family := (channels, []))
        if family and family[0].axes.keys().isdisjoint(model.measured):
            family[1].append(Function(layer, tuple(steps), readers))
    return families


def _with_followers(
    function: Function, profiles: Mapping[Node, Profile], ends: Mapping[Node, tuple[float, float]]
) -> Profile:
    """The result's profile, with the noise of the later tensors that get the same gains."""
    result = function.steps[-1]
    spans = {
        x: ends[x][1] - ends[x][0] for x in function.readers.axes if x in ends and x in profiles
    }
    noises = [profiles[x].sensitivity * (span / spans[result]) ** 2 for x, span in spans.items()]
    return replace(profiles[result], sensitivity=torch.stack(noises).sum(0))


def _clamped(profile: Profile, low: float, high: float) -> Profile:
    """Without the ends over which the function is flat."""
    return replace(
        profile, lows=profile.lows.clamp(low, high), highs=profile.highs.clamp(low, high)
    )


def _prices(layer: Node, costs: OpCosts, total_cycles: float) -> tuple[float, float]:
    """The noise that must be removed to pay for splitting the layer at all, and for each cut."""
    channels = shape_of(layer)[channel_axis(layer)]
    slicing = shape_of(argument_of(layer, 0)).numel() * costs.function * is_depthwise(layer)
    idle_channels = _CHANNEL_BLOCK * (_alignment(channels) < _CHANNEL_BLOCK)
    rate = _BENEFIT_PER_SLOWDOWN / total_cycles
    idle_cycles = cycles_of(layer, costs) * idle_channels / channels
    return rate * slicing, _LEAST_BENEFIT + rate * (CYCLES_PER_OP + idle_cycles)


def _alignment(channels: int) -> int:
    if channels <= 2 * _CHANNEL_BLOCK:
        return 1
    return _CHANNEL_BLOCK if channels <= 8 * _CHANNEL_BLOCK else 2 * _CHANNEL_BLOCK


def _arrange(
    sides: Mapping[Function, _Sides], prices: Mapping[Function, tuple[float, float]]
) -> tuple[Tensor, dict[Function, list[int]]]:
    """One order of the channels, and where each function that is worth it is cut.

    The noisiest function sorts the channels. Each next one sorts them within those groups.
    """
    count = max((len(x.result.mean) for x in sides.values()), default=0)
    order, borders = torch.arange(count), [0, count]
    cuts: dict[Function, list[int]] = {}
    for function in sorted(sides, key=lambda f: -_noise_by_span(sides[f], [0, count])[0, 1]):
        # Sorted by one half of the frames, a group's range shows how far unseen frames go.
        result = sides[function].result
        sizes, trial = result.highs[0].maximum(-result.lows[0]), order.clone()
        for index, (start, end) in enumerate(itertools.pairwise(borders)):
            part = order[start:end]
            trial[start:end] = part[sizes[part].argsort(descending=index % 2 == 1, stable=True)]
        if found := _best_cuts(sides[function].reordered(trial), *prices[function]):
            order, cuts[function], borders = trial, found, sorted({*borders, *found})
    return order, cuts


def _noise_by_span(sides: _Sides, borders: list[int]) -> Tensor:
    """[i, j] is the noise of one group from border i to border j, and infinite unless i < j."""
    blocks = [slice(*pair) for pair in itertools.pairwise(borders)]
    is_later = torch.ones(len(blocks), len(blocks), dtype=torch.bool).triu()

    def running(values: list[Tensor]) -> Tensor:
        return torch.stack(values).clamp(min=0) * is_later

    noise = torch.zeros(is_later.shape)
    for side in (sides.operand, sides.result):
        highs = running([side.highs[:, x].max() for x in blocks]).cummax(1).values
        depths = running([-side.lows[:, x].min() for x in blocks]).cummax(1).values
        weights = running([side.sensitivity[x].sum() for x in blocks]).cumsum(1)
        noise += weights * ((highs + depths) / 255) ** 2 / 12
    return torch.nn.functional.pad(noise.where(is_later, math.inf), (1, 0, 0, 1), value=math.inf)


def _best_cuts(sides: _Sides, price_of_splitting: float, price_of_cut: float) -> list[int]:
    """The groups' borders, with both ends, or nothing if one group is best."""
    count = len(sides.result.mean)
    borders = [*range(0, count, _alignment(count)), count]
    noise = _noise_by_span(sides, borders)
    # The least noise up to each border, and the borders on the way there, for ever more groups.
    least, paths = noise[0], [[0, end] for end in borders]
    best, best_path = float(least[-1]), []
    for cut_count in range(1, _MOST_GROUPS):
        least, previous = (least[:, None] + noise).min(0)
        paths = [[*paths[at], end] for at, end in zip(previous.tolist(), borders, strict=True)]
        if (total := float(least[-1]) + price_of_splitting + cut_count * price_of_cut) < best:
            best, best_path = total, paths[-1]
    return best_path


def _gains(
    result: Profile,
    order: Tensor,
    borders: list[int],
    readers: list[Node],
    profiles: Mapping[Node, Profile],
) -> list[float]:
    """Those that leave the least noise in the result and in the readers' weights."""
    groups = [order[slice(*pair)] for pair in itertools.pairwise(borders)]
    group_of = torch.bucketize(order.argsort(), torch.tensor(borders[1:]), right=True)
    highs = torch.stack([result.highs[:, x].max() for x in groups]).clamp(min=0)
    depths = torch.stack([-result.lows[:, x].min() for x in groups]).clamp(min=0)
    weights = torch.stack([result.sensitivity[x].sum() for x in groups])
    shares = _NEGATIVE_SHARES[:, None]
    spans = torch.maximum(highs / (1 - shares), depths / shares)
    best = spans[(spans.square() @ weights).argmin()]
    filling = best.max() / best.clamp(min=float(best.max()) / _LARGEST_GAIN)

    def noise(gains: Tensor) -> float:
        step = ((gains * highs).max() + (gains * depths).max()) / 255
        in_weights = sum(_weight_noise(x, gains[group_of], profiles) for x in readers)
        return float(weights @ (step / gains) ** 2) / 12 + in_weights

    return list(min((filling**power for power in _POWERS), key=noise).tolist())


def _weight_noise(layer: Node, gains: Tensor, profiles: Mapping[Node, Profile]) -> float:
    """What rounding the layer's weights adds to the outputs, once they undo these gains."""
    operand, weight = argument_of(layer, 0), operand_of(layer, 1, {})
    if layer not in profiles or operand not in profiles:
        return 0
    steps = (weight / by_weight(layer, weight, gains)).flatten(1).abs().amax(1) / INT8_LIMIT
    powers = by_weight(layer, weight, profiles[operand].power * gains**2).expand_as(weight)
    return float(profiles[layer].sensitivity @ (steps**2 * powers.flatten(1).sum(1))) / 12
