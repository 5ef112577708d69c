"""Runs FX graphs on symbolic tensors, through branches and loops too."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.utils._pytree import tree_map

from ..errors import Error
from ..pytorch.origins import origin_of
from . import primitives
from .primitives import Recorder, Regions, Type, recorder, recording
from .rewrites import as_strided, convert, reshape
from .tracing import Symbolic, UnsupportedError, apply, node_of, unsupported

# These depend on a layout in memory, which symbolic tensors do not have.
_STRIDED = {torch.ops.aten.as_strided.default, torch.ops.aten.as_strided_copy.default}


def interpret(module: GraphModule, arguments: Sequence[Any]) -> list[Any]:
    """Records the module's graph, and returns its results."""
    active = recorder()
    enclosing = active.origin
    nodes = module.graph.nodes
    values = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
    for node in nodes:
        if node.op == "get_attr":
            value = operator.attrgetter(node.target)(module)
            values[node] = value.detach().cpu() if isinstance(value, Tensor) else value
        elif node.op == "call_function" and node.users:  # Assertions have no users.
            active.origin = origin_of(node, enclosing)
            values[node] = _call(node, *map_arg((node.args, node.kwargs), values.__getitem__))
    active.origin = enclosing
    results = map_arg(module.graph.output_node().args[0], values.__getitem__)
    return list(results) if isinstance(results, list | tuple) else [results]


def _call(node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    target = node.target
    try:
        if target in _STRIDED:
            return as_strided(args[0], node.all_input_nodes[0].meta["val"], node.meta["val"])
        if isinstance(target, OpOverload):
            return apply(target, args, kwargs)
        if isinstance(target, HigherOrderOperator) and target.__name__ in _HIGHER_ORDER:
            return _HIGHER_ORDER[target.__name__](*args, **kwargs)
        if callable(target) and target.__module__ == "_operator":  # getitem, or arithmetic.
            return target(*args)
        raise UnsupportedError
    except Error:
        raise
    except Exception as error:  # PyTorch's decompositions refuse a case with any type of error.
        reason = str(error).partition("\n")[0]
        cause = f"unsupported op {target}" + (f": {reason}" if reason else "")
        return tree_map(lambda example: _stand_in(example, cause), node.meta.get("val"))


def _stand_in(example: Any, cause: str) -> Tensor:
    """Lets the run go on, so that it finds the other unsupported ops too."""
    if not isinstance(example, Tensor):
        return unsupported(cause, (), torch.int64)
    shape = [size if isinstance(size, int) else 1 for size in example.shape]
    return unsupported(cause, shape, example.dtype)


class _Captures:
    """The outside values that the regions of one op use. TOSA's regions are isolated from above.

    Weights are built again inside each region, where the rules need to see them as constants.
    The others become arguments.
    """

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = values
        variables = (v.node for v in values if isinstance(v, Symbolic) and _varies(v.node))
        self.operands = list(dict.fromkeys(variables))

    def region(
        self,
        module: GraphModule,
        carried: Sequence[Type],
        finish: Callable[[list[Tensor], list[Node]], list[Node]],
    ) -> Graph:
        """`finish` gives what to yield, from the module's results and the captured arguments."""
        with recording(Recorder(recorder().origin)) as inner:
            types = [*carried, *(operand.meta["type"] for operand in self.operands)]
            arguments = [inner.add("placeholder", "argument", (), type) for type in types]
            captured = arguments[len(carried) :]
            copies = dict(zip(self.operands, captured, strict=True))

            def copy(node: Node) -> Node:
                if node not in copies:
                    copies[node] = inner.graph.node_copy(node, copy)
                return copies[node]

            values = [
                Symbolic(copy(v.node)) if isinstance(v, Symbolic) else v for v in self._values
            ]
            results = interpret(module, [*map(Symbolic, arguments[: len(carried)]), *values])
            return inner.finish(finish([torch.as_tensor(result) for result in results], captured))


def _varies(node: Node) -> bool:
    """False for a constant, and for what a chain of one-operand ops makes of one."""
    while len(node.all_input_nodes) == 1 and node.target != primitives.RESULT:
        node = node.all_input_nodes[0]
    return node.target != primitives.CONSTANT


def _with_regions(regions: Regions, operands: Sequence[Node]) -> list[Tensor]:
    add = recorder().add
    op = add("call_method", primitives.REGIONS, operands, None, regions)
    return [
        Symbolic(add("call_method", primitives.RESULT, [op], type, index))
        for index, type in enumerate(regions.results)
    ]


def _condition(value: Tensor) -> Node:
    return node_of(reshape(convert(value, torch.bool), []))


def _cond(predicate: Any, then: GraphModule, otherwise: GraphModule, operands: Any) -> list[Tensor]:
    if not isinstance(predicate, Symbolic):
        return interpret(then if predicate else otherwise, operands)
    captures = _Captures(operands)
    branches = [
        captures.region(branch, [], lambda results, _: [node_of(result) for result in results])
        for branch in (then, otherwise)
    ]
    types, others = ([n.meta["type"] for n in primitives.results(b)] for b in branches)
    if types != others:
        raise UnsupportedError("its branches give different shapes")
    regions = Regions("tosa.cond_if", branches, types)
    return _with_regions(regions, [_condition(predicate), *captures.operands])


def _while_loop(test: GraphModule, body: GraphModule, first: Any, captured: Any) -> list[Tensor]:
    carried = [node_of(torch.as_tensor(value)) for value in first]
    types = [node.meta["type"] for node in carried]
    captures = _Captures(captured)
    graphs = [
        captures.region(test, types, lambda results, _: [_condition(results[0])]),
        captures.region(body, types, lambda results, kept: [*map(node_of, results), *kept]),
    ]
    operands = [*carried, *captures.operands]
    regions = Regions("tosa.while_loop", graphs, [node.meta["type"] for node in operands])
    return _with_regions(regions, operands)[: len(carried)]


_HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "wrap_with_set_grad_enabled": lambda _, module, *args: interpret(module, args),
    "wrap_with_autocast": lambda _d, _t, _e, _c, module, *args: interpret(module, args),
}
