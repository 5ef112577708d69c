"""Lifts the reference model's limit on loops.

It leaves a `while_loop` after 10,000 trips without a word, and so returns a wrong result for a
long or endless loop. `while c: while c: body` means the same as `while c: body`, and each such
level multiplies the limit by 10,000. Only the graph that is run is changed, never a saved one.
"""

from torch_mlir import ir

from ..sources import module_bytecode
from . import flatbuffer

_EXTRA_LEVELS = 2  # 10^12 trips, which outlast any time limit.


def without_trip_limit(content: bytes, name: str) -> bytes:
    """Takes and returns a flatbuffer."""
    loops: list[ir.Operation] = []

    def collect(op: ir.Operation) -> ir.WalkResult:
        if op.name == "tosa.while_loop":
            loops.append(op)
        return ir.WalkResult.ADVANCE

    with ir.Context(), ir.Location.unknown():
        module = ir.Module.parse(flatbuffer.deserialize(content, name))
        module.operation.walk(collect, ir.WalkOrder.POST_ORDER)
        for loop in loops:
            for _ in range(_EXTRA_LEVELS):
                _repeat_inside_itself(loop)
        return flatbuffer.serialize(module_bytecode(module), name)


def _repeat_inside_itself(loop: ir.Operation) -> None:
    """Makes the loop's body a copy of the whole loop."""
    inner = loop.clone(ip=False)
    body = loop.regions[1].blocks[0]
    for op in reversed(list(body.operations)):
        op.erase()
    body.append(inner)
    for index, argument in enumerate(body.arguments):
        inner.operands[index] = argument
    ir.Operation.create("tosa.yield", operands=list(inner.results), ip=ir.InsertionPoint(body))
