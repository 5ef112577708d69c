"""Reads QDQ TOSA, as text or bytecode, into plain Python objects."""

import re
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import quant as quant_dialect

from .quantization import Quant, quant

# These do not change what an op means in real arithmetic.
IGNORED_ATTRIBUTES = {"acc_type", "fastmath", "local_bound", "nan_mode", "overflowFlags"}


@dataclass(eq=False)
class Value:
    shape: tuple
    element: Quant | str

    @property
    def is_float(self):
        return isinstance(self.element, str) and self.element.startswith(("f", "bf"))


@dataclass(eq=False)
class Op:
    name: str
    operands: list
    results: list
    attributes: dict
    regions: list


@dataclass(eq=False)
class Block:
    arguments: list
    ops: list

    @property
    def results(self):
        return self.ops[-1].operands

    def walk(self):
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


def parse(source):
    """The body of the one function in `source`."""
    module = ir.Module.parse(source, _context())
    return _block(_function(module).regions[0].blocks[0], {})


def with_taps(source, positions):
    """`source`, also returning the result of the op at each of these positions in its body."""
    with _context(), ir.Location.unknown():
        module = ir.Module.parse(source)
        function = _function(module)
        body = function.regions[0].blocks[0]
        *ops, terminator = body.operations
        results = [*terminator.operands, *(ops[position].result for position in positions)]
        terminator.erase()
        ir.Operation.create("func.return", operands=results, ip=ir.InsertionPoint(body))
        signature = ir.FunctionType.get(list(body.arguments.types), [r.type for r in results])
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
        if "res_attrs" in function.attributes:
            del function.attributes["res_attrs"]
        return module.operation.get_asm(print_generic_op_form=True)


def _context():
    context = ir.Context()
    context.enable_multithreading(False)
    return context


def _function(module):
    (function,) = module.body.operations
    return function


def _block(block, values):
    def define(value):
        values[value] = _value(value.type)
        return values[value]

    arguments = [define(argument) for argument in block.arguments]
    ops = []
    for view in block.operations:
        op = view.operation
        names = [name for name in op.attributes if "." not in name]
        ops.append(
            Op(
                op.name,
                [values[operand] for operand in op.operands],
                [define(result) for result in op.results],
                {n: _attribute(op, n) for n in names if n not in IGNORED_ATTRIBUTES},
                [_block(inner, values) for region in op.regions for inner in region.blocks],
            )
        )
    return Block(arguments, ops)


def _value(type_):
    if isinstance(type_, ir.RankedTensorType):
        return Value(tuple(type_.shape), _element(type_.element_type))
    return Value((), str(type_))


def _element(type_):
    if isinstance(type_, quant_dialect.UniformQuantizedType):
        scale, zero_point, axis = type_.scale, type_.zero_point, None
    elif isinstance(type_, quant_dialect.UniformQuantizedPerAxisType):
        scale, zero_point, axis = type_.scales, type_.zero_points, type_.quantized_dimension
    else:
        return str(type_)
    storage = f"{'i' if type_.is_signed else 'u'}{type_.storage_type_integral_width}"
    return quant(storage, scale, zero_point, (type_.storage_type_min, type_.storage_type_max), axis)


def _attribute(op, name):
    attribute = op.attributes[name]
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.StringAttr):
        return attribute.value
    if isinstance(attribute, ir.DenseI32ArrayAttr | ir.DenseI64ArrayAttr):
        return list(attribute)
    if isinstance(attribute, ir.DenseElementsAttr):
        # NumPy has no int48. Only compiled graphs do, and those are never evaluated here.
        return None if str(attribute.type.element_type) == "i48" else np.array(attribute)
    if str(attribute).startswith("dense_resource"):
        return _resource(op, attribute.type)
    return re.search(r"<(\w+)>", str(attribute))[1]


def _resource(op, type_):
    # The bindings cannot read a blob, but print it: four bytes of alignment, then the data.
    with op.context, ir.Location.unknown():
        holder = ir.Module.create()
        op.clone(ip=ir.InsertionPoint(holder.body))
    data = bytes.fromhex(re.search(r'"0x\w{8}(\w*)"', str(holder))[1])
    element = str(type_.element_type)
    dtype = bool if element == "i1" else f"{element[0]}{type_.element_type.width // 8}"
    return np.frombuffer(data, dtype).reshape(type_.shape)
