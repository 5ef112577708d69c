"""Names a program's tensors after its modules."""

import re

from torch.fx import Node

from ..pytorch.origins import Origin as Source
from ..pytorch.origins import origin_of as source_of
from .program import Program, is_dequantize, is_quantize

_ARITHMETIC = re.compile(
    r"(conv.*|linear|matmul|b?mm|addmm|add|sub|sum|mean|.*pool.*|relu6?|hardtanh|input)_?"
)


def is_arithmetic(tensor: Node, program: Program) -> bool:
    """Whether the layer surely needs no table, which in 16 bits would be an approximation."""
    return all(_ARITHMETIC.fullmatch(_op_name(op)) for op in _ops_behind(tensor, program))


def describe(tensor: Node, program: Program) -> dict[str, str]:
    """The name, module, ops and source line of the layer that ends in this node."""
    ops = _ops_behind(tensor, program)
    weighted = (op for op in ops if not program.activations.issuperset(op.all_input_nodes))
    main = next(weighted, ops[-1])  # A convolution names its layer, not the relu after it.
    source = origin(main)
    return {
        "name": source.name,
        "module": source.module,
        "ops": ", ".join(dict.fromkeys(map(_op_name, ops))),
        "source": f"{source.file}:{source.line}" if source.file else "",
    }


def origin(node: Node) -> Source:
    return Source(str(node.target)) if node.op == "placeholder" else source_of(node, Source(""))


def _op_name(node: Node) -> str:
    if node.op == "placeholder":
        return "input"
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _ops_behind(tensor: Node, program: Program) -> list[Node]:
    """The float ops back to the last dequantize, in order; for a bare requantize, itself."""
    found: set[Node] = set()
    pending = [tensor.all_input_nodes[0] if is_quantize(tensor) else tensor]
    while pending:
        node = pending.pop()
        if node in program.activations and node not in found and not is_dequantize(node):
            found.add(node)
            pending += node.all_input_nodes
    return sorted(found) or [tensor]
