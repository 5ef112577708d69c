"""Gives both ports of a state one quantization, so that firmware copies its codes back."""

from torch import Tensor

from ..errors import CompileError, Diagnostic
from ..pytorch.quantization import Quantization
from .primitives import DEQUANTIZE, QUANTIZE
from .quantization import dequantize, quantize
from .rewrites import convert, expand
from .tracing import Symbolic, node_of


def in_one_quantization(name: str, input: Symbolic, output: Tensor) -> Tensor:
    """Returns the state's next value. Neither change alters what the program computes."""
    output = expand(convert(output, input.dtype), input.shape)
    if not input.is_floating_point():
        return output
    users, result = list(input.node.users), node_of(output)
    taken = {user.meta["detail"] if user.target == QUANTIZE else None for user in users}
    given = result.meta["detail"] if result.target == DEQUANTIZE else None
    if len(taken) == 1 and (only := taken.pop()) is not None:
        # The next frame would round it so in any case.
        return output if only == given else _rounded(output, only)
    if given is None:
        cause = f"state {name!r} is not quantized where it is read, nor where it is written"
        raise CompileError.of(Diagnostic(cause, kind="unquantized"))
    # It holds only values that have been rounded so.
    real = node_of(_rounded(input, given))
    codes = real.all_input_nodes[0]
    first = next(node for node in real.graph.nodes if node.op != "placeholder")
    if first is not codes:
        first.prepend(codes)
        first.prepend(real)
    for user in users:
        user.replace_input_with(input.node, real)
    return output


def _rounded(real: Tensor, quantization: Quantization) -> Tensor:
    return dequantize(quantize(real, quantization), quantization)
