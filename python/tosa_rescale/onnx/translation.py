"""Runs an ONNX graph node by node, on tensors that record what is done to them."""

import inspect
import math
import re
import shlex
import warnings
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from typing import Any

import numpy as np
import onnx
import torch
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper
from torch import Tensor
from torch.export import ExportedProgram

from ..errors import CompileError, Diagnostic, InputError
from .ops import OPS, REFUSED
from .reading import STANDARD_DOMAINS, fed_inputs, names_read, subgraphs
from .shapes import Shape
from .tensors import Unsupported, dtype_of, from_numpy, require, require_size, value_of
from .tracing import Region, Traced, as_program, current_region

MAX_NODES = 200_000  # With loops unrolled.
_LONGEST_CUT_SHOWN = 12  # In tensors.
# How PyTorch, NumPy and onnx say that operands do not fit an op.
_MISFITS = (RuntimeError, ValueError, TypeError, LookupError, ArithmeticError, AssertionError)
_signature = cache(inspect.signature)

# A tensor is None if the node that computes it was refused.
_Scope = ChainMap[str, Tensor | None]


class _Skipped(Exception):
    """The node depends on one that was refused."""


@dataclass
class Body:
    """A subgraph as a function. Each call translates it again."""

    translator: "_Translator"
    graph: GraphProto
    scope: _Scope

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        names = (value.name for value in fed_inputs(self.graph))
        scope = self.scope.new_child(dict(zip(names, arguments, strict=True)))
        return self.translator.run_graph(self.graph, scope)


def translate(model: ModelProto, shapes: Mapping[str, Shape], file: str) -> ExportedProgram:
    graph, region, translator = model.graph, Region(), _Translator(model, file)
    # In inference mode, composite ops such as `linear` are recorded whole.
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(), region.recording():
        scope = _Scope({x.name: _input(x, shapes[x.name], region, file) for x in fed_inputs(graph)})
        try:
            results = translator.run_graph(graph, scope)
        except _Skipped:
            results = []
        if translator.refusals:
            raise _refusal(list(translator.refusals.values()), _last_results(graph, scope))
        # Each result needs a node of its own.
        for index, result in enumerate(results):
            if not isinstance(result, Traced) or any(result is x for x in results[:index]):
                results[index] = region.record(torch.ops.aten.clone.default, [result], {}, result)
    program = as_program(region, results, list(shapes), [value.name for value in graph.output])
    vars(program)["source_name"] = file
    return program


def _varies(tensor: Tensor | None) -> bool:
    return tensor is not None and value_of(tensor) is None


def _last_results(graph: GraphProto, scope: _Scope) -> list[str]:
    """The outputs of the largest part that was translated."""
    refused = (node for node in graph.node if all(scope.get(x) is None for x in node.output))
    wanted = [*(x.name for x in graph.output), *(x for node in refused for x in names_read(node))]
    computed = {name for node in graph.node for name in node.output}
    return [x for x in dict.fromkeys(wanted) if x in computed and _varies(scope.get(x))]


def _refusal(faults: list[Diagnostic], cut: list[str]) -> CompileError:
    """Its text has a line for each cause."""
    by_cause: dict[str, list[Diagnostic]] = {}
    for fault in faults:
        by_cause.setdefault(fault.cause, []).append(fault)
    lines = [
        f"{first} (and {len(others)} more)" if others else str(first)
        for first, *others in by_cause.values()
    ]
    if 0 < len(cut) <= _LONGEST_CUT_SHOWN:
        lines.append(
            f"note: `--outputs {shlex.join(cut)}`, or `outputs` in `load_onnx`, leaves all of that"
            " to the CPU"
        )
    return CompileError("\n".join(lines), faults)


def _input(value: onnx.ValueInfoProto, shape: Shape, region: Region, file: str) -> Tensor:
    try:
        dtype = dtype_of(value.type.tensor_type.elem_type)
        require_size(math.prod(shape))
    except (Unsupported, ValueError) as error:
        raise InputError.in_file(file, f"input {value.name!r} has {error}") from None
    name = "input_" + re.sub("[^A-Za-z0-9]+", "_", value.name)
    return region.argument(torch.empty(shape, dtype=dtype, device="meta"), name)


class _Translator:
    def __init__(self, model: ModelProto, file: str) -> None:
        self.refusals: dict[str, Diagnostic] = {}  # By node.
        self._file = file
        self._opsets = {_domain(x.domain): x.version for x in model.opset_import}
        self._context = onnx.checker.C.CheckerContext()
        self._context.ir_version, self._context.opset_imports = onnx.IR_VERSION, self._opsets
        self._count = 0

    def run_graph(self, graph: GraphProto, scope: _Scope) -> list[Tensor]:
        self._count += max(len(graph.node), 1)
        if self._count > MAX_NODES:
            cause = f"with its loops unrolled it has more nodes than the limit, {MAX_NODES:,}"
            raise InputError.in_file(self._file, cause)
        for tensor in graph.initializer:
            scope[tensor.name] = self._weight(tensor)
        read = {x for node in graph.node for x in names_read(node)} | {x.name for x in graph.output}
        region = current_region()
        outer = region.origin
        for number, node in enumerate(graph.node, 1):
            region.origin = self._origin(node, number)
            results = self._run_node(node, scope, read)
            scope.update(zip(node.output, results, strict=False))
        region.origin = outer or region.origin
        return self._values([value.name for value in graph.output], scope, "an output")

    def _weight(self, tensor: onnx.TensorProto) -> Tensor | None:
        try:
            return from_numpy(numpy_helper.to_array(tensor))
        except Unsupported as error:
            self._refuse(tensor.name, f"unsupported weight: it has {error}")
            return None
        except _MISFITS as error:
            cause = f"the weight {tensor.name!r} is damaged: {error}"
            raise InputError.in_file(self._file, cause) from None

    def _values(self, names: Sequence[str], scope: _Scope, reader: str) -> list[Any]:
        """An input that is left out has no name, and is None."""
        if missing := [name for name in names if name and name not in scope]:
            cause = f"{reader} reads {missing[0]!r}, which no node before it computes"
            raise InputError.in_file(self._file, cause)
        if any(name and scope[name] is None for name in names):
            raise _Skipped
        return [scope[name] if name else None for name in names]

    def _run_node(self, node: NodeProto, scope: _Scope, read: set[str]) -> Sequence[Tensor | None]:
        try:
            inputs = self._values(node.input, scope, f"the node {_name(node)!r}")
            results = self._apply(node, inputs, scope)
            for name in node.output[len(results) :]:
                require(not name or name not in read, f"its output {name!r}")
            return results
        except _Skipped:
            self._refuse_unknown(node)
        except Unsupported as error:
            cause = f": {error}" if str(error) else ""
            self._refuse(_name(node), f"unsupported op {_key(node)}{cause}")
        except (onnx.checker.ValidationError, *_MISFITS) as error:
            cause = f"invalid {_key(node)}: " + str(error).strip().partition("\n")[0]
            raise InputError.of(Diagnostic(cause, _name(node), self._file, "invalid")) from None
        return [None] * len(node.output)

    def _apply(self, node: NodeProto, inputs: list[Any], scope: _Scope) -> list[Tensor]:
        key, function = _key(node), OPS.get(_key(node))
        require(key not in REFUSED, REFUSED.get(key, ""))
        if function is None:
            require(not any(isinstance(x, Traced) for x in inputs) and not subgraphs(node), "")
            return self._evaluate(node, inputs)
        if not subgraphs(node):  # The checker would not know the names around them.
            onnx.checker.check_node(node, self._context)
        if not key.endswith(("Linear", "Cast", "Identity")) and not key.startswith("QLinear"):
            is_wide = any(isinstance(x, Traced) and x.dtype == torch.uint16 for x in inputs)
            require(not is_wide, "uint16 is only for quantized tensors")
        results = _call(function, inputs, self._attributes(node, scope, function))
        for result in results:
            require_size(result.numel())
        return results

    def _attributes(
        self, node: NodeProto, scope: _Scope, function: Callable[..., Any]
    ) -> dict[str, Any]:
        def convert(value: Any) -> Any:
            if isinstance(value, GraphProto):
                return Body(self, value, scope)
            if isinstance(value, onnx.TensorProto):
                return from_numpy(numpy_helper.to_array(value))
            if isinstance(value, list):
                return list(map(convert, value))
            return value.decode() if isinstance(value, bytes) else value

        attributes = {x.name: convert(helper.get_attribute_value(x)) for x in node.attribute}
        if "output_count" in _signature(function).parameters:
            attributes["output_count"] = len(node.output)
        return attributes

    def _evaluate(self, node: NodeProto, inputs: list[Any]) -> list[Tensor]:
        """Any other op on constants is left to onnx's own implementation."""
        from onnx.reference import ReferenceEvaluator

        require(node.domain in STANDARD_DOMAINS and onnx.defs.has(node.op_type), "")
        arrays = {name: x.numpy() for name, x in zip(node.input, inputs, strict=True) if name}
        try:
            results: Any = ReferenceEvaluator(node, opsets=self._opsets).run(None, arrays)
        except NotImplementedError:
            raise Unsupported from None
        require(all(isinstance(x, np.ndarray | np.generic) for x in results), "it gives no tensor")
        return list(map(from_numpy, results))

    def _refuse_unknown(self, node: NodeProto) -> None:
        if (key := _key(node)) not in OPS:
            cause = f": {REFUSED[key]}" if key in REFUSED else ""
            self._refuse(_name(node), f"unsupported op {key}{cause}")
        for graph in subgraphs(node):
            for inner in graph.node:
                self._refuse_unknown(inner)

    def _refuse(self, name: str, cause: str) -> None:
        self.refusals.setdefault(name, Diagnostic(cause, name, self._file, "unsupported"))

    def _origin(self, node: NodeProto, number: int) -> dict[str, Any]:
        """A node counts as a module, inside one for each scope in its name. Its line is its number.

        A `.pt2` separates the modules' paths by commas and semicolons.
        """
        path = re.sub(r"[,;]", "_", _name(node))
        paths = [*(path[: match.start()] for match in re.finditer("(?<=.)/", path)), path]
        return {
            "nn_module_stack": {f"scope_{i}": (x, "onnx.Node") for i, x in enumerate(paths)},
            "stack_trace": f'File "{PurePath(self._file).name}", line {number}',
        }


def _call(function: Callable[..., Any], inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    try:
        _signature(function).bind(*inputs, **attributes)
    except TypeError as error:
        raise Unsupported(f"its inputs or attributes ({error})") from None
    results = function(*inputs, **attributes)
    return [results] if isinstance(results, Tensor) else list(results)


def _domain(domain: str) -> str:
    return "" if domain in STANDARD_DOMAINS else domain


def _key(node: NodeProto) -> str:
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def _name(node: NodeProto) -> str:
    return node.name or next(iter(node.output), node.op_type)
