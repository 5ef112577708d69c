"""Which tensor of the float model each quantized tensor stands for, from the two graphs alone.

Quantizers rename, fold and split ops. But an op keeps the module and the line that made it, so ops
pair by those. A tensor is then what a paired op reads, or else what one writes.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node

from ..pytorch.graphs import is_float, placeholders_of
from ..pytorch.origins import origin_of
from ..pytorch.quantization import is_cast
from .program import op_name

_SAME_OP = {
    **dict.fromkeys(("matmul", "mm", "bmm", "addmm"), "linear"),
    **dict.fromkeys(("view", "_unsafe_view"), "reshape"),
}
_ARITHMETIC = ("add", "sub", "mul", "div")
_COPIES = ("clone", "alias", "detach", "contiguous", "dropout")


def find_twins(
    quantized: GraphModule,
    taps: Sequence[Node],
    original: GraphModule,
    ports: dict[Node, Node],
    results: dict[Node, Node],
) -> list[Node | None]:
    """The float node for each of the quantize nodes `taps`.

    `ports` pairs the graphs' placeholders, and `results` what they return.
    """
    varying = _varying(quantized) | _varying(original)
    ops = dict(ports)
    # By line first. But the source may have been edited since, and ONNX files number nodes anew.
    for by_line in (True, False):
        unpaired = varying - {*ops, *ops.values()}
        ours, theirs = (_by_identity(x, unpaired, by_line) for x in (quantized, original))
        for key in ours.keys() & theirs.keys():
            if len(ours[key]) == len(theirs[key]):
                ops |= zip(ours[key], theirs[key], strict=True)
    gone = {node for key in theirs.keys() - ours.keys() for node in theirs[key]}
    unsure = set(chain(*theirs.values())) - gone - set(ops.values())

    def after_folding(layer: Node) -> Node | None:
        """The last of the gains and offsets after it that the program no longer has."""
        while len(layer.users) == 1 and _is_affine(user := next(iter(layer.users)), varying):
            if user in unsure:
                return None
            if user not in gone:
                break
            layer = user
        return layer

    def twin(tap: Node) -> Node | None:
        writer = _source(tap)
        written = ops.get(writer)
        read, reader = next(_readings(tap, ops, results, varying), (None, None))
        # A layer takes in the gain and offset after it; failing that, those before it.
        if not _is_layer(writer, varying):
            is_moved_on = reader is not None and _is_layer(reader, varying)
            return written or read if is_moved_on else read or written
        return read or (written and after_folding(written))

    twins = map(twin, taps)
    return [
        x if x and is_float(x) and _shape(x) == _shape(tap) else None
        for tap, x in zip(taps, twins, strict=True)
    ]


def _varying(module: GraphModule) -> set[Node]:
    found = set(placeholders_of(module))
    for node in module.graph.nodes:
        if not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _by_identity(
    module: GraphModule, among: Collection[Node], by_line: bool
) -> dict[Any, list[Node]]:
    """The ops that each module, or each of its lines, made: by kind, and in order."""
    groups = defaultdict(list)
    for node in module.graph.nodes:
        if node.op == "call_function" and node in among and not _is_copy(node):
            origin, kind = origin_of(node), _kind(node)
            numbers = [x for x in node.args if kind in _ARITHMETIC and not isinstance(x, Node)]
            groups[origin.module, by_line and origin.place, kind, _shape(node), *numbers].append(
                node
            )
    return groups


def _readings(
    tap: Node, ops: dict[Node, Node], results: dict[Node, Node], varying: Collection[Node]
) -> Iterator[tuple[Node, Node | None]]:
    """What the float model reads wherever the program reads the tap, and the op that does."""
    pending = [tap]
    while pending:
        value = pending.pop()
        if value in results:
            yield results[value], None
        for user in value.users:
            if _is_copy(user):
                pending.append(user)
            elif user in ops:
                ours, theirs = (
                    [x for x in _operands(op) if x in varying] for op in (user, ops[user])
                )
                if len(ours) == len(theirs):
                    yield theirs[ours.index(value)], user


def _operands(node: Node) -> list[Node]:
    """In order, and as often as they are read."""
    lists = (x if isinstance(x, list | tuple) else [x] for x in (*node.args, *node.kwargs.values()))
    return [x for operands in lists for x in operands if isinstance(x, Node)]


def _source(node: Node) -> Node:
    while _is_copy(node):
        node = node.all_input_nodes[0]
    return node


def _is_copy(node: Node) -> bool:
    return is_cast(node) or (node.op == "call_function" and _kind(node) in _COPIES)


def _is_affine(node: Node, varying: Collection[Node]) -> bool:
    is_of_one = sum(operand in varying for operand in _operands(node)) == 1
    return is_of_one and (_kind(node) in _ARITHMETIC or "batch_norm" in _kind(node))


def _is_layer(node: Node, varying: Collection[Node]) -> bool:
    has_weights = any(operand not in varying for operand in node.all_input_nodes)
    return has_weights and _kind(node).startswith(("conv", "linear"))


def _kind(node: Node) -> str:
    name = op_name(node).removesuffix("_")
    return _SAME_OP.get(name, name)


def _shape(node: Node) -> tuple[str, ...] | None:
    value = node.meta.get("val")
    return tuple(map(str, value.shape)) if isinstance(value, Tensor) else None
