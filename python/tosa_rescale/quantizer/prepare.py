"""Makes a captured graph ready to quantize, and runs the float model on the data."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..pytorch.accuracy import Reference
from ..pytorch.capture import Captured
from ..pytorch.graphs import floats_behind, results_of
from ..pytorch.interpreter import Visit, execute
from ..pytorch.samples import Frame
from ..pytorch.state import Feedback, closed_loop
from .calibrate import calibrate
from .editing import copy_of
from .model import Clip, Model
from .simplify import simplify
from .spellings import respell


class Original(NamedTuple):
    """The graph before any rewrite that is not exact, with its copy of each node."""

    module: GraphModule
    copies: dict[Node, Node]


def prepare(captured: Captured) -> Original:
    """Rewrites the captured graph in place."""
    module, copies = captured.module, dict[Node, Node]()
    simplify(module)
    original = Original(copy_of(module, copies), copies)
    seen = calibrate(module, [(0, captured.frames[0])]).observations
    respell(module, lambda node: max(-seen[node].low, seen[node].high))
    return original


def run_float_model(
    captured: Captured, original: Original, left_out: Sequence[int], on_run: Callable[[], object]
) -> Model:
    """Runs each recording in closed loop, without the frames whose numbers are `left_out`."""
    measured = _measured_nodes(captured.module, captured.state)
    twins = [original.copies[node] for node in measured]
    frames: list[Frame] = []
    expected: list[list[Tensor]] = []

    def run(inputs: Frame) -> Sequence[Any]:
        outputs, values = run_measuring(original.module, inputs, twins, lambda _, value: value)
        frames.append(inputs)
        expected.append(values)
        on_run()
        return outputs

    recordings: list[Clip] = []
    numbers = iter(range(len(captured.labels)))
    for recording in captured.recordings:
        kept = [frame for frame in recording if next(numbers) not in left_out]
        if count := len(list(closed_loop(run, kept, captured.state))):
            recordings.append(range(len(frames) - count, len(frames)))
    labels = [label for number, label in enumerate(captured.labels) if number not in left_out]
    reference = Reference(expected, measured)
    return Model(
        captured.module, captured.state, frames, labels, recordings, measured, reference, on_run
    )


def run_measuring(
    module: GraphModule, inputs: Frame, measured: list[Node], visit: Visit
) -> tuple[Sequence[Any], list[Tensor]]:
    """The graph's outputs, and the values of the `measured` nodes."""
    values = dict.fromkeys(measured, torch.empty(0))

    def record(node: Node, value: Tensor) -> Tensor:
        value = visit(node, value)
        if node in values:
            values[node] = value
        return value

    return execute(module, inputs, record), list(values.values())


def _measured_nodes(module: GraphModule, state: Sequence[Feedback]) -> list[Node]:
    """The float outputs. An integer one, such as an argmax, stands for the floats behind it.

    State is judged by what it does to later outputs, unless the model has no others.
    """
    results, fed_back = results_of(module), {feedback.output for feedback in state}
    own = [result for index, result in enumerate(results) if index not in fed_back]
    return floats_behind(own or results)
