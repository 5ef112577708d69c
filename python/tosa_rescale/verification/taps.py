"""Makes the inner quantized tensors of QDQ TOSA extra results, so that a run shows them."""

from collections.abc import Collection

from torch_mlir import ir

from ..sources import module_bytecode


def expose(qdq: bytes, node_names: Collection[str]) -> tuple[bytes, list[str]]:
    """Returns the new graph, and the fx quantize node behind each result that it gained."""
    with ir.Context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(qdq)
        function = module.body.operations[0]
        *ops, terminator = function.regions[0].blocks[0].operations
        casts = {_node_name(op.location): op for op in ops if op.name == "quant.qcast"}
        names = [name for name in node_names if name in casts]
        results = [*terminator.operands, *(casts[name].result for name in names)]
        ir.Operation.create("func.return", operands=results, ip=ir.InsertionPoint(terminator))
        terminator.erase()

        attributes = function.attributes
        inputs = ir.FunctionType(ir.TypeAttr(attributes["function_type"]).value).inputs
        signature = ir.FunctionType.get(inputs, [result.type for result in results])
        attributes["function_type"] = ir.TypeAttr.get(signature)
        if "res_attrs" in attributes:
            nameless = [ir.DictAttr.get({})] * len(names)
            attributes["res_attrs"] = ir.ArrayAttr(attributes["res_attrs"]) + nameless
        return module_bytecode(module), names


def _node_name(location: ir.Location) -> str:
    return location.name_str.rpartition("/")[2] if isinstance(location, ir.NameLoc) else ""
