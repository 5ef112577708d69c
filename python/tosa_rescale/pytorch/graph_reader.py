"""Builds an FX graph from its JSON in a `.pt2`, without generating or running any source."""

import functools
import json
import keyword
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule

from . import vocabulary
from .graphs import DYNAMIC_SHAPE
from .vocabulary import DTYPES, LAYOUTS, MEMORY_FORMATS, identifier, plain_text

Json = dict[str, Any]

MAX_ELEMENTS = 2**31 - 1  # TOSA's limit for one tensor, at level 8K.
_MAX_NESTING = 32
_POSITIONAL = 1  # An argument's kind.
_EXECUTORCH_CAST = "torch.ops.dim_order_ops._to_dim_order_copy.default"
_SYMBOL = re.compile(r"Symbol\('(\w+)'")
_MODULE_ENTRY = re.compile(r"([^,]*),(.*),([^,]*)")


def union(value: Json) -> tuple[str, Any]:
    [(kind, content)] = value.items()
    return kind, content


def number(size: Json) -> Any:
    """A symbolic number counts as the one that it was exported with, or as 1 if it had none."""
    kind, content = union(size)
    if kind != "as_expr":
        return _SCALARS[kind](content)
    vocabulary.check_size_expression(content["expr_str"])
    return number(content["hint"]) if content.get("hint") else 1


def layout_of(meta: Json) -> tuple[torch.dtype, tuple[int, ...], tuple[int, ...], int]:
    """A tensor's type, sizes, strides and offset."""
    if meta["layout"] not in LAYOUTS:
        raise ValueError("it has a sparse tensor")
    sizes, strides = tuple(map(number, meta["sizes"])), tuple(map(number, meta["strides"]))
    return DTYPES[meta["dtype"]], sizes, strides, number(meta["storage_offset"])


@functools.lru_cache(maxsize=4096)
def _example(dtype: torch.dtype, sizes: Sequence[int], strides: Any, offset: int) -> Tensor:
    """A tensor with no data."""
    if torch.Size(sizes).numel() > MAX_ELEMENTS:
        raise ValueError(f"a tensor of shape {list(sizes)} passes {MAX_ELEMENTS:,} elements")
    example = torch.empty_strided(sizes, strides, dtype=dtype, device="meta")
    return example.as_strided(sizes, strides, offset) if offset else example


_SCALARS: dict[str, Callable[[Any], Any]] = {
    "as_none": lambda _: None,
    "as_int": operator.index,
    "as_float": float,  # Also of "Infinity" and "NaN".
    "as_bool": bool,
    "as_string": lambda text: str.__str__(text),
    "as_scalar_type": DTYPES.__getitem__,
    "as_memory_format": MEMORY_FORMATS.__getitem__,
    "as_layout": LAYOUTS.__getitem__,
    "as_device": lambda _: torch.device("cpu"),
    "as_complex": lambda parts: complex(float(parts["real"]), float(parts["imag"])),
}
_LISTS = {f"{kind}s": kind for kind in ("as_tensor", "as_int", "as_float", "as_bool", "as_string")}
_SYMBOLIC = ("as_sym_int", "as_sym_float", "as_sym_bool")
_LISTS_OF_UNIONS = ("as_optional_tensors", *(f"{kind}s" for kind in _SYMBOLIC))


def unknown_ops(graph: Json) -> set[str]:
    """By their library and name."""
    found = set()
    for node in graph["nodes"]:
        if node["target"] != _EXECUTORCH_CAST and vocabulary.find_op(node["target"]) is None:
            found.add(".".join(node["target"].removeprefix("torch.ops.").split(".")[:2]))
        for operand in node["inputs"]:
            if "as_graph" in operand["arg"]:
                found |= unknown_ops(operand["arg"]["as_graph"]["graph"])
    return found


def read_graph(graph: Json, input_names: Sequence[str] = (), depth: int = 0) -> GraphModule:
    """Each node's `val` is a tensor on the meta device. `input_names` name the fixed inputs."""
    if depth > _MAX_NESTING:
        raise ValueError(f"its branches and loops nest more than {_MAX_NESTING} deep")
    return _GraphReader(graph, depth).read(input_names)


class _GraphReader:
    def __init__(self, graph: Json, depth: int) -> None:
        self._json, self._depth = graph, depth
        self._graph = Graph()
        self._regions = torch.nn.Module()
        self._nodes: dict[str, Node] = {}

    def read(self, input_names: Sequence[str]) -> GraphModule:
        for index, argument in enumerate(self._json["inputs"]):
            self._read_input(argument, input_names[index] if input_names else f"arg{index}")
        for node in self._json["nodes"]:
            self._read_node(node)
        results = tuple(map(self._argument, self._json["outputs"]))
        self._graph.output(results[0] if self._json.get("is_single_tensor_return") else results)
        return _LazyGraphModule(self._regions, self._graph)

    def _add(self, op: str, target: Any, name: str, args: Any = (), kwargs: Any = None) -> Node:
        node = self._graph.create_node(op, target, args, kwargs, identifier(name))
        if name in self._nodes:
            raise ValueError(f"two nodes are named {name!r}")
        node.name = name  # FX would rename `input`, which is also a builtin.
        self._nodes[name] = node
        return node

    def _read_input(self, argument: Json, fixed_name: str) -> None:
        name = _name_of(argument)
        node = self._add("placeholder", name or fixed_name, name or fixed_name)
        node.meta["val"] = self._value(argument) if name else plain_text(self._argument(argument))
        if "as_tensor" in argument:
            sizes = self._json["tensor_values"][name]["sizes"]
        else:
            sizes = [self._symbolic(argument)] if name else []
        if any("as_expr" in size for size in sizes):
            node.meta[DYNAMIC_SHAPE] = f"[{', '.join(map(_size_text, sizes))}]"

    def _read_node(self, entry: Json) -> None:
        name, inputs, outputs = entry["target"], entry["inputs"], entry["outputs"]
        if name == _EXECUTORCH_CAST:  # Arm's quantizer casts indices with it.
            name = "torch.ops.aten._to_copy.default"
            inputs = [operand for operand in inputs if operand["name"] != "dim_order"]
        target = vocabulary.find_op(name)
        meta = _metadata(entry["metadata"])
        args, kwargs = self._arguments(target, inputs)
        for region in args if isinstance(target, HigherOrderOperator) else ():
            if isinstance(region, Node) and region.op == "get_attr":
                region.meta.update(meta)
        single = len(outputs) == 1 and entry.get("is_hop_single_tensor_return") is not False
        own_name = _name_of(outputs[0]) if single else None
        name = own_name or entry.get("name") or f"{name.split('.')[-2]}_{len(self._nodes)}_"
        node = self._add("call_function", target, name, args, kwargs)
        node.meta.update(meta)
        if own_name:
            node.meta["val"] = self._value(outputs[0])
        elif not outputs or (single and "as_none" in outputs[0]):
            node.meta["val"] = None
        else:
            self._unpack(node, _items(outputs[0]) if single else outputs, meta)

    def _unpack(self, node: Node, outputs: list[Json], meta: Json) -> None:
        """The file leaves out the `getitem` of each result."""
        values = []
        for index, output in enumerate(outputs):
            own_name = _name_of(output)
            name = own_name or f"{node.name}_item_{index}"
            item = self._add("call_function", operator.getitem, name, (node, index))
            item.meta.update(meta, val=self._value(output) if own_name else None)
            if "as_tensors" in output:
                self._unpack(item, _items(output), meta)
            values.append(item.meta["val"])
        node.meta["val"] = tuple(values)

    def _arguments(self, target: Any, inputs: list[Json]) -> tuple[tuple[Any, ...], Json]:
        args, kwargs = [], {}
        keywords = _keywords(target) if isinstance(target, OpOverload) else None
        for operand in inputs:
            value, name = self._argument(operand["arg"]), operand["name"]
            if keywords is None or operand.get("kind") == _POSITIONAL or keyword.iskeyword(name):
                args.append(value)
            elif name in keywords:
                kwargs[name] = value
            else:
                raise ValueError(f"{target} has no argument {name!r}")
        return tuple(args), kwargs

    def _argument(self, argument: Json) -> Any:
        kind, content = union(argument)
        if kind in _SCALARS:
            return _SCALARS[kind](content)
        if kind == "as_tensor":
            return self._nodes[content["name"]]
        if kind == "as_name":
            return self._nodes[content]
        if kind in _SYMBOLIC or kind == "as_optional_tensor":
            return self._argument(content)
        if kind in _LISTS or kind in _LISTS_OF_UNIONS:
            return list(map(self._argument, _items(argument)))
        if kind != "as_graph":
            raise ValueError(f"an op has an argument of kind {kind!r}, which is not loaded")
        name = identifier(content["name"])
        if name not in self._nodes:
            self._regions.add_module(name, read_graph(content["graph"], (), self._depth + 1))
            self._add("get_attr", name, name)
        return self._nodes[name]

    def _value(self, argument: Json) -> Any:
        if "as_tensor" in argument:
            return _example(*layout_of(self._json["tensor_values"][_name_of(argument)]))
        return number(self._symbolic(argument))

    def _symbolic(self, argument: Json) -> Any:
        return self._json[f"{union(argument)[0].removeprefix('as_')}_values"][_name_of(argument)]


def _name_of(argument: Json) -> str | None:
    """The name of the tensor or symbolic number that an argument stands for."""
    kind, content = union(argument)
    if kind in _SYMBOLIC:
        return str(content["as_name"]) if "as_name" in content else None
    return str(content["name"]) if kind == "as_tensor" else None


def _items(argument: Json) -> list[Json]:
    kind, content = union(argument)
    return [{_LISTS[kind]: item} for item in content] if kind in _LISTS else list(content)


def _size_text(size: Json) -> str:
    symbols = _SYMBOL.findall(size.get("as_expr", {}).get("expr_str", ""))
    return "*".join(symbols) or str(number(size))


@functools.cache
def _keywords(op: OpOverload) -> frozenset[str]:
    return frozenset(argument.name for argument in op._schema.arguments)


def _metadata(stored: Json) -> Json:
    """Only what says where a node came from, and the notes of tools."""
    meta: Json = {"nn_module_stack": _module_stack(stored.get("nn_module_stack", ""))}
    if trace := stored.get("stack_trace"):
        meta["stack_trace"] = str(trace)
    if function := stored.get("torch_fn"):
        meta["torch_fn"] = tuple(function.split(";"))
    if notes := stored.get("custom"):
        meta["custom"] = dict(json.loads(notes))
    return meta


@functools.lru_cache(maxsize=1024)
def _module_stack(text: str) -> dict[str, tuple[str, str]]:
    """Each entry is a key, the module's path and its class."""
    entries = filter(None, map(_MODULE_ENTRY.fullmatch, text.split(";")))
    return {entry[1]: (entry[2], entry[3]) for entry in entries}
