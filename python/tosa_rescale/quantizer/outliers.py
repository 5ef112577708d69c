"""Takes apart the tensors with outliers in a transformer like BERT, so that int16 costs little.

Its norms lie on the residual stream, which therefore cannot be rotated. A layer takes twice the
cycles on int16, and an add next to none more. So what a norm gives to both is written twice, and a
function's few outlying channels get layers of their own, as in LLM.int8() (Dettmers et al., 2022).
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from torch import Tensor
from torch.fx import Node

from ..native import OpCosts
from ..pytorch.graphs import argument_of, op_of, walk
from .channels import CHANNEL_NORMS, GainRules
from .costs import CHANNEL_GROUP, cycles_of
from .editing import copy_of, shape_of
from .groups import families_of
from .model import Clip, Model
from .ops import channel_axis, groups_of
from .profiles import Profile, profile_channels
from .ranges import Layout
from .regrouping import Function, give_own_copy, reorder, split_through_readers

_OUTLIERS = CHANNEL_GROUP
# Without them, the other channels must gain a bit.
_LEAST_RATIO = 2.0
# The add that joins a reader's two parts may cost this share of the reader.
_MOST_OVERHEAD = 0.1


def take_outliers_apart(
    model: Model, layout: Layout, layers: Collection[Node], clips: Sequence[Clip], costs: OpCosts
) -> Model | None:
    """A model with an equivalent graph, or None if it has no such norm."""
    if not (shared := _norms_with_other_users(model, layers)):
        return None
    families = [
        (channels, family[0])
        for channels, family in families_of(model, layout, layers)
        if len(family) == 1 and _is_cheap_to_split(family[0], costs)
    ]
    axes = {function.steps[-1]: channel_axis(function.layer) for _, function in families}
    profiles = profile_channels(model, axes, clips)
    copies: dict[Node, Node] = {}
    module = copy_of(model.module, copies)
    for norm, readers in shared.items():
        give_own_copy(copies[norm], [copies[reader] for reader in readers])
    splits = []
    for channels, function in families:
        if (order := _outliers_first(function, profiles)) is not None:
            reorder(channels.within(copies), order)
            splits.append(function.within(copies))
    split_through_readers(splits, _OUTLIERS)
    return replace(model, module=module, measured=[copies[node] for node in model.measured])


def _norms_with_other_users(model: Model, layers: Collection[Node]) -> dict[Node, list[Node]]:
    """With the layers that read each. Only for those can it scale its channels."""
    rules, found = GainRules(layers), {}
    for node in walk(model.module):
        if op_of(node) in CHANNEL_NORMS and rules.writes(node, -1):
            readers = [user for user in node.users if rules.reads(user, node, -1)]
            if 0 < len(readers) < len(node.users):
                found[node] = readers
    return found


def _is_cheap_to_split(function: Function, costs: OpCosts) -> bool:
    return len(function.readers.axes) == 1 and all(
        groups_of(reader) == 1
        and shape_of(argument_of(reader, 1))[1] > _OUTLIERS
        and shape_of(reader).numel() * costs.add <= _MOST_OVERHEAD * cycles_of(reader, costs)
        for reader in function.readers.readers
    )


def _outliers_first(function: Function, profiles: Mapping[Node, Profile]) -> Tensor | None:
    if (profile := profiles.get(function.steps[-1])) is None:
        return None
    peaks, order = profile.highs.maximum(-profile.lows).amax(0).sort(descending=True, stable=True)
    return order if peaks[0] > _LEAST_RATIO * peaks[_OUTLIERS] else None
