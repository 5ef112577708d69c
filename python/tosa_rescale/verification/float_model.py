"""The float model, and which of its tensors stands for each of the quantized program's."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_unflatten

from ..errors import InputError
from ..ports import Array
from ..pytorch.capture import export
from ..pytorch.samples import Call
from .layers import origin
from .program import Program, Rounding, Trace, is_dequantize, is_quantize

_FINGERPRINT_SIZE = 1024

_Fingerprints = dict[Node, Array]
_ByModuleAndShape = dict[tuple[str, tuple[int, ...]], _Fingerprints]


class FloatModel:
    def __init__(
        self,
        model: torch.nn.Module | ExportedProgram,
        name: str,
        quantized: Program,
        tensors: Sequence[Node],
        sample: Sequence[Array],
    ) -> None:
        producers = {tensor: _producer(tensor) for tensor in tensors}
        ours = quantized.run(sample, Rounding.NONE, watch=set(producers.values()))
        try:
            call = Call(*tree_unflatten(quantized.arguments(sample), quantized.in_spec))
            with torch.no_grad():
                self._program = Program(export(model, call))
            outside_regions = self._program.activations.intersection(self._program.graph.nodes)
            theirs = self._program.run(sample, watch=outside_regions)
        except Exception as error:  # The user's model may raise anything.
            cause = str(error).partition("\n")[0] or "it takes more inputs"
            raise InputError(
                f"{name}: error: the float model does not run on these inputs: {cause}"
            ) from error
        wanted, found = ([output.shape for output in trace.outputs] for trace in (ours, theirs))
        if wanted != found:
            raise InputError(
                f"{name}: error: the float model's outputs have shapes {found},"
                f" but the quantized program's have {wanted}"
            )
        twins = _twins(ours, theirs)
        self._twins = {tensor: twins[node] for tensor, node in producers.items() if node in twins}

    def run(self, sample: Sequence[Array]) -> Trace:
        """The values are keyed by the quantized program's nodes."""
        trace = self._program.run(sample, watch=set(self._twins.values()))
        return Trace(trace.outputs, {node: trace.real[twin] for node, twin in self._twins.items()})


def _producer(node: Node) -> Node:
    while is_quantize(node) or is_dequantize(node):
        node = node.all_input_nodes[0]
    return node


def _twins(quantized: Trace, original: Trace) -> dict[Node, Node]:
    """Quantizers fold and split ops, so node names do not carry over, but modules and shapes do.

    Within those, two nodes pair if each has the nearest values to the other.
    """
    ours, theirs = _grouped(quantized), _grouped(original)
    twins: dict[Node, Node] = {}
    for key in ours.keys() & theirs.keys():
        twins |= _mutually_nearest(ours[key], theirs[key])
    return twins


def _grouped(trace: Trace) -> _ByModuleAndShape:
    groups: _ByModuleAndShape = defaultdict(dict)
    for node, value in trace.real.items():
        modules = {origin(node).module}
        if "batch_norm" in str(node.target):  # Once folded, it is in the module before it.
            modules.add(origin(node.all_input_nodes[0]).module)
        for module in modules:
            groups[module, value.shape][node] = _fingerprint(value)
    return groups


def _fingerprint(value: Array) -> Array:
    flat = value.ravel()
    if flat.size > _FINGERPRINT_SIZE:
        flat = flat[np.random.default_rng(0).integers(flat.size, size=_FINGERPRINT_SIZE)]
    return np.asarray(np.nan_to_num(flat), dtype=np.float64)


def _mutually_nearest(ours: _Fingerprints, theirs: _Fingerprints) -> dict[Node, Node]:
    candidates, values = list(theirs), np.stack(list(theirs.values()))
    distance = np.stack([np.abs(values - value).sum(axis=1) for value in ours.values()])
    least = distance.min(axis=0)
    return {
        node: candidates[column]
        for node, row, column in zip(ours, distance, distance.argmin(axis=1), strict=True)
        if row[column] <= least[column]
    }
