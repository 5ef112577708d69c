"""The float model, run beside the quantized one with a state of its own."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from ..errors import Diagnostic, Error, InputError
from ..ports import Array, Port
from ..pytorch.capture import decompose, export
from ..pytorch.flat import Flat, flatten
from ..pytorch.graphs import placeholders_of, results_of
from ..pytorch.interpreter import execute
from ..pytorch.mutation import without_side_effects
from ..pytorch.samples import Call, Frame
from ..pytorch.state import Feedback, closed_loop
from ..quantizer.ops import KEPT_WHOLE
from .pairing import find_twins
from .program import Program, to_array

# In a quantize's meta["custom"]: the tensor holds gain * float + offset along an axis or, if None,
# nothing that the float model has.
_CHANNELS = "channels"


class FloatTrace(NamedTuple):
    outputs: list[Array]  # The model's own, without its buffers.
    taps: list[Array | None]  # What each tap would hold with no quantization, where that is known.


class FloatModel:
    def __init__(
        self,
        model: torch.nn.Module | ExportedProgram,
        name: str,
        example: Call,
        outputs: Sequence[Port],
        program: Program | None,
    ) -> None:
        """`outputs` are the quantized model's own. Only a `program` has tensors to pair."""
        self._name, self._taps = name, program.tap_nodes if program else []
        try:
            exported = export(model, example)
        except Error as error:
            raise self._misfit(str(error)) from error
        flat = decompose(exported, KEPT_WHOLE)
        self._check(flat, example, outputs)
        twins = self._pair(flat, program)
        if None in twins:  # Other quantizers work on the graph as it was exported.
            whole = flatten(without_side_effects(exported))
            if (others := self._pair(whole, program)).count(None) < twins.count(None):
                flat, twins = whole, others
        self._module, self._twins = flat.module, twins
        self._buffers = [x for x in flat.state if x.is_buffer]
        self._ties = [x for x in program.state if not x.is_buffer] if program else []
        self.results = _own_results(flat)

    def run(self, recording: Sequence[Frame]) -> Iterator[FloatTrace]:
        """Each frame's values. The frames may end in the quantized program's buffers."""
        own = len(placeholders_of(self._module)) - len(self._buffers)
        frames = ([*frame[:own], *(x.initial for x in self._buffers)] for frame in recording)
        seen: dict[Node | None, Any] = dict.fromkeys(self._twins)

        def watch(node: Node, value: Tensor) -> Tensor:
            if node in seen:
                seen[node] = value.clone()
            return value

        def step(frame: Frame) -> Any:
            copies = [x.clone() if isinstance(x, Tensor) else x for x in frame]
            try:
                with torch.no_grad():
                    return execute(self._module, copies, watch)
            except Error as error:
                raise self._misfit(str(error)) from error

        for results in closed_loop(step, frames, [*self._ties, *self._buffers]):
            outputs = [to_array(x) for x in results if isinstance(x, Tensor)][: len(self.results)]
            taps = [
                _as_stored(tap, seen[x]) for tap, x in zip(self._taps, self._twins, strict=True)
            ]
            yield FloatTrace(outputs, taps)

    def _misfit(self, cause: str) -> InputError:
        cause = f"the float model does not run on these inputs: {cause}"
        return InputError.of(Diagnostic(cause, place=self._name, kind="data"))

    def _check(self, flat: Flat, example: Call, outputs: Sequence[Port]) -> None:
        given = torch.utils._pytree.tree_leaves(example)
        taken = [node.meta.get("val") for node in _own_inputs(flat.module, flat.state)]
        ours, theirs = (
            [list(x.shape) for x in xs if isinstance(x, Tensor)] for xs in (given, taken)
        )
        if ours != theirs or len(given) != len(taken):
            raise self._misfit(f"it takes {theirs}, not {ours}")
        wanted = [port.shape for port in outputs]
        found = [tuple(node.meta["val"].shape) for node in _own_results(flat)]
        if wanted != found:
            cause = (
                f"the float model's outputs have shapes {found}, but the quantized one's {wanted}"
            )
            raise InputError.of(Diagnostic(cause, place=self._name, kind="data"))

    def _pair(self, flat: Flat, program: Program | None) -> list[Node | None]:
        if program is None:
            return []
        ours, theirs = Flat(program.module, program.state), flat
        ports = dict(zip(*(_own_inputs(*x) for x in (ours, theirs)), strict=True))
        results = dict(zip(_own_results(ours), _own_results(theirs), strict=True))
        buffers = {x.name: x for x in flat.state if x.is_buffer}
        for feedback in program.state:
            if other := feedback.is_buffer and buffers.get(feedback.name):
                ports[placeholders_of(ours.module)[feedback.input]] = placeholders_of(flat.module)[
                    other.input
                ]
                results[results_of(ours.module)[feedback.output]] = results_of(flat.module)[
                    other.output
                ]
        return find_twins(program.module, program.tap_nodes, flat.module, ports, results)


def _own_inputs(module: GraphModule, state: Sequence[Feedback]) -> list[Node]:
    buffers = {feedback.input for feedback in state if feedback.is_buffer}
    return [node for index, node in enumerate(placeholders_of(module)) if index not in buffers]


def _own_results(flat: Flat) -> list[Node]:
    """Those that are tensors."""
    buffers = {feedback.output for feedback in flat.state if feedback.is_buffer}
    own = (x for index, x in enumerate(results_of(flat.module)) if index not in buffers)
    return [x for x in own if isinstance(x, Node) and isinstance(x.meta.get("val"), Tensor)]


def _as_stored(tap: Node, value: Tensor | None) -> Array | None:
    channels = tap.meta.get("custom", {}).get(_CHANNELS, {})
    if value is None or channels is None:
        return None
    if channels:
        shape = [-1] + [1] * (value.dim() - channels["axis"] % value.dim() - 1)
        gain, offset = (torch.tensor(channels[key]).view(shape) for key in ("gain", "offset"))
        value = value * gain + offset
    return to_array(value)
