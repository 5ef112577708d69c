"""Makes the inner quantized tensors of QDQ TOSA extra results, so that a run shows them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch_mlir import ir

from ..sources import module_bytecode


@contextmanager
def editing(qdq: bytes) -> Iterator[tuple[ir.Module, ir.Operation]]:
    """The module and its public function."""
    with ir.Context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(qdq)
        functions = (op.operation for op in module.body.operations)
        yield module, next(op for op in functions if "private" not in _visibility(op))


def _visibility(function: ir.Operation) -> str:
    attributes = function.attributes
    return str(attributes["sym_visibility"]) if "sym_visibility" in attributes else ""


def body_of(function: ir.Operation) -> Any:
    return function.regions[0].blocks[0]


def add_results(function: ir.Operation, values: Sequence[ir.Value]) -> None:
    """Also brings the function's type up to date with its block's arguments."""
    block, attributes = body_of(function), function.attributes
    terminator = block.operations[len(block.operations) - 1]
    results = [*terminator.operands, *values]
    ir.Operation.create("func.return", operands=results, ip=ir.InsertionPoint(terminator))
    terminator.erase()
    signature = ir.FunctionType.get(block.arguments.types, [result.type for result in results])
    attributes["function_type"] = ir.TypeAttr.get(signature)
    for key, count in (("arg_attrs", len(block.arguments)), ("res_attrs", len(results))):
        if key in attributes:
            named = ir.ArrayAttr(attributes[key])
            attributes[key] = named + [ir.DictAttr.get({})] * (count - len(named))


def expose(qdq: bytes, node_names: Collection[str]) -> tuple[bytes, list[str]]:
    """Returns the new graph, and the fx quantize node behind each result that it gained."""
    with editing(qdq) as (module, function):
        ops = body_of(function).operations
        casts = {_node_name(op.location): op for op in ops if op.name == "quant.qcast"}
        names = [name for name in node_names if name in casts]
        add_results(function, [casts[name].result for name in names])
        return module_bytecode(module), names


def _node_name(location: ir.Location) -> str:
    return location.name_str.rpartition("/")[2] if isinstance(location, ir.NameLoc) else ""
