"""The statistics of each layer's input that say which errors in its weights matter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.fx import Node

from ..pytorch.graphs import argument_of
from ..pytorch.interpreter import execute
from .model import Clip, Model


@dataclass
class LayerInput:
    total: Tensor
    count: int = 1

    @property
    def mean(self) -> Tensor:
        return self.total / self.count


def gather_inputs(
    model: Model, layers: Sequence[Node], constants: Mapping[Node, Tensor], clips: Sequence[Clip]
) -> dict[Node, LayerInput]:
    """By layer. One in a branch that no frame takes is left out."""
    operands = {argument_of(layer, 0) for layer in layers}
    found: dict[Node, LayerInput] = {}

    def visit(node: Node, value: Tensor) -> Tensor:
        if node in found:
            found[node].total += value
            found[node].count += 1
        elif node in operands:
            found[node] = LayerInput(value.clone())
        return constants.get(node, value)

    for _, frame in model.numbered(clips):
        execute(model.module, frame, visit)
    return {x: found[argument_of(x, 0)] for x in layers if argument_of(x, 0) in found}
