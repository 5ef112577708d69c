"""Measures a plan against the float model, by simulating it in PyTorch."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..pytorch.accuracy import Accuracy
from ..pytorch.interpreter import EndlessLoopError, Visit
from ..pytorch.samples import Frame
from ..pytorch.state import closed_loop
from .model import Clip, Model, numbers_of
from .plan import Plan
from .prepare import run_measuring


def noise_ratio(decibels: float) -> float:
    return float(10 ** (-torch.tensor(decibels, dtype=torch.float64) / 10))


def rounding_of(plan: Plan) -> Visit:
    """Turns each value of the float graph into the quantized model's."""
    constants = plan.rounded_constants()
    quantizations = {node: plan.quantization_of(x) for x in plan.choices for node in x.rounded}

    def visit(node: Node, value: Tensor) -> Tensor:
        value = constants.get(node, value)
        return quantizations[node].round(value) if node in quantizations else value

    return visit


def run_clip(model: Model, clip: Clip, visit: Visit) -> Iterator[list[Tensor]]:
    """The measured values of each frame, in closed loop from the float model's state."""
    measured: list[Tensor] = []

    def run(inputs: Frame) -> Sequence[Any]:
        outputs, measured[:] = run_measuring(model.module, inputs, model.measured, visit)
        model.on_run()
        return outputs

    for _ in closed_loop(run, (model.frames[number] for number in clip), model.state):
        yield list(measured)


def noise_by_frame(model: Model, clip: Clip, visit: Visit) -> Iterator[Tensor]:
    """The ratio of noise to signal in each part of the outputs, in each frame."""
    frames = run_clip(model, clip, visit)
    for number in clip:
        try:
            yield model.reference.noise(number, next(frames))
        except (EndlessLoopError, StopIteration):
            yield torch.full([model.reference.part_count], math.inf, dtype=torch.float64)


def noise_of(model: Model, plan: Plan, clips: Sequence[Clip]) -> Tensor:
    """One row for each frame of the clips, and one column for each part of the outputs."""
    visit = rounding_of(plan)
    return torch.stack([row for clip in clips for row in noise_by_frame(model, clip, visit)])


def accuracy_of(model: Model, noise: Tensor) -> Accuracy:
    """`noise` covers all recordings."""
    return model.reference.locate(noise, numbers_of(model.recordings))
