"""The float model and its data, as every stage after `prepare` reads them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torch.fx import GraphModule, Node

from ..pytorch.accuracy import Reference
from ..pytorch.samples import Frame
from ..pytorch.state import Feedback

# The numbers of consecutive frames, which are run in closed loop. Without state it is one frame.
Clip = Sequence[int]


@dataclass(frozen=True)
class Model:
    """Each of `frames` holds the state that the float model had when it came.

    `reference` has the float model's values of the `measured` nodes, in each frame.
    """

    module: GraphModule
    state: tuple[Feedback, ...]
    frames: list[Frame]
    labels: list[str]
    recordings: list[Clip]
    measured: list[Node]
    reference: Reference
    on_run: Callable[[], object]

    def numbered(self, clips: Sequence[Clip]) -> Iterator[tuple[int, Frame]]:
        for number in numbers_of(clips):
            yield number, self.frames[number]
            self.on_run()


def numbers_of(clips: Sequence[Clip]) -> list[int]:
    return [number for clip in clips for number in clip]


def spread(clips: Sequence[Clip], most: int) -> list[Clip]:
    """At most so many, evenly chosen."""
    count = min(most, len(clips))
    return [clips[index * len(clips) // count] for index in range(count)]


def windows(clips: Sequence[Clip], longest: int) -> list[Clip]:
    return [
        clip[index * longest : (index + 1) * longest]
        for clip in clips
        for index in range(math.ceil(len(clip) / longest))
    ]
