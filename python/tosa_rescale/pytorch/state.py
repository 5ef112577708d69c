"""State: an output that is the next frame's input.

A program holds it as a buffer that it updates, or as one of its own inputs and one of its own
outputs, whose tie is noted in metadata that `torch.export.save` keeps.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from ..errors import Diagnostic, InputError
from .graphs import placeholders_of, results_of, user_inputs, user_outputs

_TIES_KEY = "tosa_rescale.state"


class Feedback(NamedTuple):
    """`input` and `output` are positions among a flat graph's placeholders and results."""

    name: str
    input: int
    output: int
    initial: Tensor
    is_buffer: bool


def closed_loop(
    run: Callable[[list[Any]], Sequence[Any]],
    recording: Iterable[Sequence[Any]],
    state: Sequence[Feedback],
) -> Iterator[Sequence[Any]]:
    """The outputs of `run` for each frame. Only the first frame's state inputs are read."""
    outputs: Sequence[Any] | None = None
    for frame in recording:
        inputs = list(frame)
        if outputs is not None:
            for feedback in state:
                inputs[feedback.input] = outputs[feedback.output]
        outputs = run(inputs)
        yield outputs


def tie(
    module: GraphModule, ties: Mapping[str, int | str], names: Sequence[str], keys: Sequence[Any]
) -> list[Feedback]:
    """Checks `ties`, from an input's name to an output's index or key. They start at zero.

    `names` are those of the model's own inputs. `keys` has each output's key, or None.
    """
    inputs = {name: index for index, name in enumerate(names)}
    feedbacks = []
    for name, wanted in ties.items():
        if name not in inputs:
            raise _bad_tie(f"the model has no input {name!r}, only {', '.join(inputs)}")
        output = keys.index(wanted) if isinstance(wanted, str) and wanted in keys else wanted
        if not isinstance(output, int) or not -len(keys) <= output < len(keys):
            raise _bad_tie(f"{name!r} is tied to output {wanted!r}, but the model has {len(keys)}")
        output %= len(keys)
        ends = (placeholders_of(module)[inputs[name]], results_of(module)[output])
        taken, given = map(_type_of, ends)
        if taken != given or not taken:
            raise _bad_tie(
                f"input {name!r} is {taken or 'no tensor'}, but output {wanted!r} is"
                f" {given or 'no tensor'}"
            )
        example = ends[0].meta["val"]
        initial = torch.zeros(example.shape, dtype=example.dtype)
        feedbacks.append(Feedback(name, inputs[name], output, initial, False))
    if len({feedback.output for feedback in feedbacks}) < len(feedbacks):
        raise _bad_tie("two inputs are tied to one output")
    return feedbacks


def note_ties(program: ExportedProgram, state: Sequence[Feedback]) -> None:
    """Notes those that are no buffers, in a form that JSON holds."""
    ties = [
        [x.input, x.output, x.initial.flatten().tolist() if x.initial.any() else None]
        for x in state
        if not x.is_buffer
    ]
    if ties:
        meta = program.graph_module.meta
        meta["custom"] = {**meta.get("custom", {}), _TIES_KEY: ties}


def noted_ties(program: ExportedProgram, names: Sequence[str]) -> list[Feedback]:
    """The positions count the model's own inputs, which have these names, and its outputs."""
    inputs, outputs = user_inputs(program), user_outputs(program)
    feedbacks = []
    try:
        for input, output, values in program.graph_module.meta.get("custom", {}).get(_TIES_KEY, ()):
            node = inputs[input]
            if min(input, output) < 0 or _type_of(node) != _type_of(outputs[output]):
                raise ValueError
            example = node.meta["val"]
            initial = torch.zeros(example.shape) if values is None else torch.tensor(values)
            initial = initial.to(example.dtype).view(example.shape)
            feedbacks.append(Feedback(names[input], input, output, initial, False))
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):
        raise _bad_tie("the program's note of its state does not fit its ports") from None
    return feedbacks


def _type_of(node: object) -> str:
    value = node.meta.get("val") if isinstance(node, Node) else None
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else ""


def _bad_tie(cause: str) -> InputError:
    return InputError(f"state: {cause}", [Diagnostic(cause, kind="state")])
