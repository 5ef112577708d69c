"""Functions that exporters spell out, put together again so that the quantizer sees one op."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional

from ..tracing import Traced, current_region

aten = torch.ops.aten


def activation_in_product(a: Any, b: Any) -> Tensor | None:
    """The SiLU or GELU that `a * b` completes, if any. Each is a tensor or a number."""
    for first, second in ((_node_of(a), _node_of(b)), (_node_of(b), _node_of(a))):
        if first and _operands(second, aten.sigmoid.default)[0] is first:
            return functional.silu(Traced(first))
    x, gate = _operands(_node_of(a), aten.mul.Tensor)
    error_function, one = _operands(gate, aten.add.Tensor)
    argument, divisor = _operands(_operands(error_function, aten.erf.default)[0], aten.div.Tensor)
    numbers = ((b, 0.5), (one, 1), (divisor, math.sqrt(2)))
    if x and argument is x and all(_is_number(*pair) for pair in numbers):
        return functional.gelu(Traced(x))
    return None


def unscaled(x: Tensor) -> tuple[Tensor, float]:
    """`x` as another tensor times a number."""
    operand, gain = _operands(_node_of(x), aten.mul.Tensor)
    return (Traced(operand), gain) if operand and isinstance(gain, float) else (x, 1)


def _node_of(value: object) -> Node | None:
    return value.node if isinstance(value, Traced) and current_region().has(value) else None


def _operands(node: object, op: object) -> tuple[Any, Any]:
    """The first two, if `node` is a call of `op`. One that is missing is None."""
    if not isinstance(node, Node) or node.target is not op:
        return None, None
    return node.args[0], (*node.args, None)[1]


def _is_number(value: object, wanted: float) -> bool:
    return isinstance(value, float) and math.isclose(value, wanted, rel_tol=1e-6)
