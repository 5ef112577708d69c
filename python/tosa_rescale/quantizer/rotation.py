"""Rotates the residual stream of a transformer, so that no channel is much larger than the rest.

No gain passes through a norm, but a rotation does, as in QuaRot (Ashkboos et al., 2024). This one
spreads each of the stream's principal directions evenly over the channels.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.fx import Node

from ..pytorch.interpreter import execute
from .channels import ChannelSet
from .editing import copy_of, shape_of
from .model import Clip, Model, spread
from .streams import find_streams, is_centred, norms_in, rotate

# Only the largest directions matter, and few clips show them.
_CLIPS = 4
# The time to find the directions grows with the cube of this.
_MOST_CHANNELS = 2048


def rotate_streams(model: Model, layers: Collection[Node], clips: Sequence[Clip]) -> Model | None:
    """A model with an equivalent graph, or None if it has no stream."""
    streams = [x for x in find_streams(model.module, layers) if _width(x) <= _MOST_CHANNELS]
    moments = _second_moments(model, streams, spread(clips, _CLIPS)) if streams else {}
    if not moments:
        return None
    copies: dict[Node, Node] = {}
    module = copy_of(model.module, copies)
    rotate({stream.within(copies): _spreading(moment) for stream, moment in moments.items()})
    return replace(model, module=module, measured=[copies[node] for node in model.measured])


def _width(stream: ChannelSet) -> int:
    return shape_of(norms_in(stream)[0])[-1]


def _second_moments(
    model: Model, streams: list[ChannelSet], clips: Sequence[Clip]
) -> dict[ChannelSet, Tensor]:
    """Of what the norms read, with each such tensor at the same weight."""
    owners = {norm.args[0]: stream for stream in streams for norm in norms_in(stream)}
    centred = set(filter(is_centred, streams))
    moments: dict[ChannelSet, Tensor] = {}

    def visit(node: Node, value: Tensor) -> Tensor:
        if stream := owners.get(node):
            rows = value.reshape(-1, value.shape[-1])
            if stream in centred:
                rows = rows - rows.mean(1, keepdim=True)
            rows = (rows / rows.norm()).nan_to_num(0, 0, 0)
            moments[stream] = rows.T @ rows + moments.get(stream, 0)
        return value

    for _, frame in model.numbered(clips):
        execute(model.module, frame, visit)
    return moments


def _spreading(moment: Tensor) -> Tensor:
    """A rotation that takes each principal direction to one with elements of like size.

    Those are the columns of the Hartley transform, which is orthogonal at any size. They are dealt
    out at random, or directions of like variance would get like frequencies, and add up.
    """
    count = len(moment)
    steps = torch.arange(count, dtype=torch.float64)
    dealt = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    angles = 2 * torch.pi / count * steps.outer(steps[dealt])
    hartley: Tensor = (angles.cos() + angles.sin()) / count**0.5
    directions: Tensor = torch.linalg.eigh(moment.double()).eigenvectors
    return (hartley @ directions.T).float()
