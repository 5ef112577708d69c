"""Finds calibration data that would give a useless range."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ..pytorch.capture import Captured
from ..pytorch.graphs import is_float, placeholders_of
from ..pytorch.origins import describe
from ..pytorch.samples import bad_data
from .calibrate import Observations
from .masks import Masks, filled_tensor
from .model import Model
from .placement import Site

# A sample is an outlier if it is this many times as large as all the rest: over 3 of int8's bits.
_OUTLIER_RATIO = 10.0
# More large samples than these are a part of the data, such as the loud events of a recording.
_MOST_OUTLIERS, _MOST_OUTLIER_SHARE = 3, 0.1
_FEWEST_TYPICAL = 3
# Wider integers are indices or flags, which may well be zero throughout.
_SIGNAL_TYPES = (torch.float32, torch.int8, torch.uint8, torch.int16)


class Outlier(NamedTuple):
    frame: int
    cause: str


def find_outliers(captured: Captured, masks: Masks) -> list[Outlier]:
    """The few frames in which an input is far larger than in all others."""
    frames, found = captured.frames, dict[int, Outlier]()
    most = max(1, min(_MOST_OUTLIERS, int(_MOST_OUTLIER_SHARE * len(frames))))
    for position, node in _data_inputs(captured, masks).items():
        if not is_float(node):
            continue
        peaks, order = torch.tensor([_peak(x[position]) for x in frames]).sort(descending=True)
        for count in range(min(most, len(frames) - _FEWEST_TYPICAL), 0, -1):
            if peaks[count - 1] >= _OUTLIER_RATIO * peaks[count] > 0:
                for peak, frame in zip(peaks[:count], order.tolist(), strict=False):
                    found[frame] = Outlier(
                        frame,
                        f"{captured.labels[frame]} is an outlier: {describe(node)} reaches"
                        f" {peak:.4g} in it, and at most {peaks[count]:.4g} in the rest",
                    )
                break
    return sorted(found.values())


def check_inputs_vary(captured: Captured, masks: Masks) -> None:
    frames = captured.frames
    for position, node in _data_inputs(captured, masks).items():
        if node.meta["val"].dtype in _SIGNAL_TYPES and not any(x[position].any() for x in frames):
            raise bad_data(
                f"{describe(node)} is zero in every calibration sample, which says nothing of its"
                " range: give it typical values or, if an output is fed back to it, name that"
                f" output in state={{{node.name!r}: ...}}"
            )


def _data_inputs(captured: Captured, masks: Masks) -> dict[int, Node]:
    """The tensor inputs that are read, by position, other than state and added masks."""
    fed_back = {feedback.input for feedback in captured.state}
    return {
        position: node
        for position, node in enumerate(placeholders_of(captured.module))
        if isinstance(node.meta.get("val"), Tensor) and node.users
        if position not in fed_back and node not in masks.floors
    }


def _peak(value: Tensor) -> float:
    return float(value.nan_to_num(0, 0, 0).abs().max())


def check_finite(model: Model, sites: list[Site], observations: Observations, masks: Masks) -> None:
    for node in (node for site in sites for node in site.sources):
        frame = observations[node].nan_or_plus_infinity_in
        if frame is None and node not in masks.floors and not filled_tensor(node):
            frame = observations[node].minus_infinity_in
        if frame is not None:
            raise bad_data(f"{describe(node)} holds NaN or infinity on {model.labels[frame]}")
