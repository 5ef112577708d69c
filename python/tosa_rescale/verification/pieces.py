"""Runs a long integer graph as a chain of short ones.

Arm's serializer and reference model take time quadratic in the number of ops.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch_mlir import ir

from ..arm import flatbuffer
from ..arm.reference import Runner
from ..compiled import Compiled
from ..ports import Array
from ..sources import module_bytecode
from .taps import body_of, editing

# About four times as many with their constants. There the quadratic term is as large as the
# start of a process, 10 ms.
OPS_PER_PIECE = 200
_CONSTANTS = ("tosa.const", "tosa.const_shape")


class _Piece(NamedTuple):
    """`inputs` and `outputs` are the numbers of values of the whole graph."""

    runner: Runner
    inputs: list[int]
    outputs: list[int]


class Pieces:
    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        with editing(compiled.bytecode) as (_, function):
            *ops, terminator = body_of(function).operations
            returned = set(terminator.operands)
            steps = [op for op in ops if op.name not in _CONSTANTS or op.result in returned]
            values = [*body_of(function).arguments, *(x for op in steps for x in op.results)]
            numbers = {value: number for number, value in enumerate(values)}
            self._results = [numbers[value] for value in terminator.operands]
            groups = [steps[i : i + OPS_PER_PIECE] for i in range(0, len(steps), OPS_PER_PIECE)]
            if len(groups) <= 2:
                inputs = list(range(len(compiled.inputs)))
                self._pieces = [_Piece(compiled.runner, inputs, self._results)]
                return
            needed, self._pieces = set(self._results), []
            for group in reversed(groups):
                self._pieces.insert(0, _cut_out(group, numbers, needed, compiled.name))
                needed.update(self._pieces[0].inputs)

    def run(self, codes: Sequence[Array], timeout: float) -> list[Array]:
        """The limit is for each piece."""
        values = dict(enumerate(codes))
        for runner, inputs, outputs in self._pieces:
            results = runner.run(*map(values.__getitem__, inputs), timeout=timeout)
            values.update(zip(outputs, results, strict=True))
        ports = zip(self._results, self._compiled.outputs, strict=True)
        return [values[number].astype(port.dtype) for number, port in ports]


def _cut_out(
    ops: Sequence[ir.OpView], numbers: dict[ir.Value, int], needed: set[int], name: str
) -> _Piece:
    """Copies ops, whose regions are isolated from above, into a module of their own."""
    module = ir.Module.create()
    attributes = {"sym_name": ir.StringAttr.get("main")}
    function = ir.Operation.create(
        "func.func", attributes=attributes, regions=1, ip=ir.InsertionPoint(module.body)
    )
    block = function.regions[0].blocks.append()
    copies: dict[ir.Value, ir.Value] = {}
    inputs = []
    with ir.InsertionPoint(block):
        for op in ops:
            for operand in op.operands:
                if operand in copies:
                    continue
                if operand in numbers:
                    inputs.append(numbers[operand])
                    copies[operand] = block.add_argument(operand.type, op.location)
                else:
                    copies[operand] = operand.owner.clone().result
            copy = op.clone()
            for index, operand in enumerate(op.operands):
                copy.operands[index] = copies[operand]
            copies.update(zip(op.results, copy.results, strict=True))
        kept = [result for op in ops for result in op.results if numbers[result] in needed]
        ir.Operation.create("func.return", operands=[copies[result] for result in kept])
    signature = ir.FunctionType.get(block.arguments.types, [result.type for result in kept])
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    runner = Runner(flatbuffer.serialize(module_bytecode(module), name), name)
    return _Piece(runner, inputs, [numbers[result] for result in kept])
