"""torch-mlir's FX importer, extended with casts, control flow and TOSA ops."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Graph, Node
from torch_mlir import ir
from torch_mlir.extras.fx_importer import FxImporter, GraphNodeImporter

from ..pytorch.quantization import Quantization
from . import primitives
from .mlir_types import MlirTypes
from .primitives import Type

_UNSIGNED = (torch.uint8, torch.uint16)


class _Deferred(NamedTuple):
    """An op that waits out torch-mlir's passes as an opaque stand-in, its regions as functions.

    The passes would fold `dcast(qcast(x))` to `x`, round the reciprocal of a constant, and hoist
    constants out of regions.
    """

    name: str
    stand_in: ir.Operation
    functions: Sequence[ir.Operation]


class ProgramImporter(FxImporter):  # type: ignore[misc]
    """Imports primitive graphs as functions on builtin tensors."""

    def __init__(self, context: ir.Context) -> None:
        super().__init__(context=context, config_check=False)
        self.types = MlirTypes(context)
        self.deferred: list[_Deferred] = []
        self._functions = 0

    def import_main(self, graph: Graph, output_names: Sequence[str]) -> None:
        function = self.import_function(graph, is_main=True)
        input_names = [node.meta["detail"] for node in graph.find_nodes(op="placeholder")]
        for key, names in (("arg_attrs", input_names), ("res_attrs", output_names)):
            ports = [ir.DictAttr.get({"tosa.name": ir.StringAttr.get(name)}) for name in names]
            function.attributes[key] = ir.ArrayAttr.get(ports)

    def import_function(self, graph: Graph, is_main: bool = False) -> ir.Operation:
        self._functions += 1
        name = "main" if is_main else f"region{self._functions}"
        output = graph.output_node()
        function = ir.Operation.create(
            "func.func",
            attributes={"sym_name": ir.StringAttr.get(name)},
            regions=1,
            loc=self.types.get_node_location(output),
            ip=ir.InsertionPoint(self.module.body),
        )
        block = function.regions[0].blocks.append()
        with ir.InsertionPoint(block):
            results = _NodeImporter(self, block).import_graph(graph, is_main)
            ir.Operation.create("func.return", operands=results, loc=function.location)
        signature = ir.FunctionType.get(block.arguments.types, [value.type for value in results])
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
        return function

    def restore_deferred(self) -> None:
        for name, stand_in, functions in self.deferred:
            op = ir.Operation.create(
                name,
                results=stand_in.results.types,
                operands=list(stand_in.operands),
                regions=len(functions),
                loc=stand_in.location,
                ip=ir.InsertionPoint(stand_in),
            )
            for region, function in zip(op.regions, functions, strict=True):
                function.regions[0].blocks[0].append_to(region)
                function.erase()
                end = region.blocks[0].operations[-1]
                at_end = ir.InsertionPoint(end)
                ir.Operation.create(
                    "tosa.yield", None, list(end.operands), loc=op.location, ip=at_end
                )
                end.erase()
            for old, new in zip(stand_in.results, op.results, strict=True):
                old.replace_all_uses_with(new)
            stand_in.erase()


class _NodeImporter(GraphNodeImporter):  # type: ignore[misc]
    """A node's value is a torch, builtin or quantized tensor, and converts on demand."""

    def __init__(self, importer: ProgramImporter, block: ir.Block) -> None:
        super().__init__(importer, importer.module.context, importer.types, block)
        self._importer = importer
        self._types = importer.types
        self._block = block
        self._builtins: dict[Node, ir.Value] = {}
        self._quantized: dict[tuple[Node, Quantization], ir.Value] = {}
        self._made_as: dict[Node, Quantization] = {}
        self._control_flow: dict[Node, ir.Operation] = {}
        self._literals: dict[str, ir.Value] = {}

    def import_graph(self, graph: Graph, is_main: bool) -> list[ir.Value]:
        for node in graph.nodes:
            with self._types.get_node_location(node):
                if node.op == "call_function":
                    self.import_nodes([node])
                elif node.op != "output":
                    self._import_step(node, is_main)
                    self.bind_node_value(node, functools.partial(self._to_torch, node))
        value_of = self._port if is_main else self._builtin
        return [value_of(node) for node in primitives.results(graph)]

    def _import_argument(self, loc: ir.Location, arg: Any, expected_jit_type: Any = None) -> Any:
        """Imports each distinct scalar or list of scalars once."""
        if isinstance(arg, Node):
            return self.resolve_node_value(arg)
        key = repr(arg)
        if key not in self._literals:
            self._literals[key] = super()._import_argument(loc, arg, expected_jit_type)
        return self._literals[key]

    def _import_step(self, node: Node, is_main: bool) -> None:
        type, detail, types = node.meta["type"], node.meta["detail"], self._types
        if node.op == "placeholder":
            quantization = _input_quantization(node) if is_main else None
            location = types.get_node_location(node)
            argument = self._block.add_argument(types.tensor(type, quantization), location)
            self._define(node, argument, quantization)
        elif node.target == primitives.CONSTANT:
            values = types.elements(detail, type)
            self._define(node, _create("tosa.const", types.tensor(type), [], values=values))
        elif node.target == primitives.SHAPE:
            values = ir.DenseElementsAttr.get(np.array(detail, np.int64), type=ir.IndexType.get())
            shape_type = ir.Type.parse(f"!tosa.shape<{len(detail)}>")
            self._define(node, _create("tosa.const_shape", shape_type, [], values=values))
        elif node.target == primitives.QUANTIZE:
            cast = self._defer("quant.qcast", node, [types.tensor(type, detail)])
            self._define(node, cast.result, detail)
        elif node.target == primitives.DEQUANTIZE:
            codes = self._as_quantized(node.all_input_nodes[0], detail)
            self._define(node, _create("quant.dcast", types.tensor(type), [codes]))
        elif node.target == primitives.RECIPROCAL:
            self._define(node, self._defer("tosa.reciprocal", node, [types.tensor(type)]).result)
        elif node.target == primitives.REGIONS:
            results = [types.tensor(result) for result in detail.results]
            self._control_flow[node] = self._defer(detail.name, node, results, detail.graphs)
        elif node.target == primitives.RESULT:
            self._define(node, self._control_flow[node.all_input_nodes[0]].results[detail])
        else:
            attributes = {name: _attribute(value) for name, value in (detail or {}).items()}
            value = _create(
                str(node.target), types.tensor(type), self._operands(node), **attributes
            )
            self._define(node, value)

    def _define(
        self, node: Node, value: ir.Value, quantization: Quantization | None = None
    ) -> None:
        if quantization is None:
            self._builtins[node] = value
        else:
            self._made_as[node] = quantization
            self._quantized[node, quantization] = value

    def _defer(
        self, name: str, node: Node, results: list[ir.Type], regions: Sequence[Graph] = ()
    ) -> ir.Operation:
        stand_in = ir.Operation.create(f"deferred.{name}", results, self._operands(node))
        functions = [self._importer.import_function(region) for region in regions]
        self._importer.deferred.append(_Deferred(name, stand_in, functions))
        return stand_in

    def _operands(self, node: Node) -> list[ir.Value]:
        return [self._builtin(arg) for arg in node.args if isinstance(arg, Node)]

    def _to_torch(self, node: Node) -> ir.Value:
        type = self._types.node_val_to_type(node)
        location = self._types.get_node_location(node)
        operands = [self._builtin(node)]
        return ir.Operation.create(
            "torch_c.from_builtin_tensor", [type], operands, loc=location
        ).result

    def _builtin(self, node: Node) -> ir.Value:
        if node not in self._builtins:
            if node in self._made_as:
                cast, value = "quant.scast", self._quantized[node, self._made_as[node]]
            else:
                cast, value = "torch_c.to_builtin_tensor", self.resolve_node_value(node)
            with self._types.get_node_location(node):
                self._builtins[node] = _create(cast, self._types.tensor(node.meta["type"]), [value])
        return self._builtins[node]

    def _as_quantized(self, node: Node, quantization: Quantization) -> ir.Value:
        if (value := self._quantized.get((node, quantization))) is None:
            type = self._types.tensor(node.meta["type"], quantization)
            with self._types.get_node_location(node):
                value = _create("quant.scast", type, [self._builtin(node)])
            self._quantized[node, quantization] = value
        return value

    def _port(self, node: Node) -> ir.Value:
        quantization = self._made_as.get(node) or _unsigned(node.meta["type"])
        return self._as_quantized(node, quantization) if quantization else self._builtin(node)


def _input_quantization(node: Node) -> Quantization | None:
    """An integer input has the quantization that all its users dequantize it with."""
    uses = {u.meta["detail"] if u.target == primitives.DEQUANTIZE else None for u in node.users}
    shared: Quantization | None = uses.pop() if len(uses) == 1 else None
    if shared is None or shared == Quantization.identity(shared.dtype):
        return _unsigned(node.meta["type"])
    return shared


def _unsigned(type: Type) -> Quantization | None:
    """Only a quantized type can say that a port is unsigned."""
    return Quantization.identity(type.dtype) if type.dtype in _UNSIGNED else None


def _create(name: str, result: ir.Type, operands: list[ir.Value], **attributes: Any) -> ir.Value:
    return ir.Operation.create(name, [result], operands, attributes).result


def _attribute(value: int | str | Sequence[int]) -> ir.Attribute:
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(32), value)
    return ir.Attribute.parse(value) if isinstance(value, str) else ir.DenseI64ArrayAttr.get(value)
