"""Finds the stretches of ops that are kept whole, with no quantize between them."""

from collections.abc import Set

from torch.fx import Node

from ..pytorch.graphs import is_float, op_of
from .editing import only_user, scalar_of, variable_inputs
from .ops import CLAMPS, LAYERS, MATMULS, aten, is_elementwise

_ARITHMETIC = frozenset([aten.add, aten.sub, aten.mul])


class Stretches:
    """`inner` holds the nodes that are left in float.

    `root` maps each step of an elementwise function of one tensor to that tensor. The nodes in
    `splits` are quantized wherever they are, because the compiler has refused their stretch.
    """

    def __init__(self, nodes: list[Node], masked_scores: set[Node], splits: Set[Node]) -> None:
        self.inner = masked_scores - splits
        self.root: dict[Node, Node] = {}
        self._splits = splits
        for node in nodes:
            if _is_summed_square(node) and node not in splits:
                self.inner.add(node)
            elif (root := self._root_of(node)) is not None:
                self.root[node] = root
            elif _fuses_with_its_user(node) and node not in splits:
                self.inner.add(node)
        for node, root in reversed(self.root.items()):
            if node not in splits and all(self._continues(root, user) for user in node.users):
                self.inner.add(node)

    def _root_of(self, node: Node) -> Node | None:
        operands = variable_inputs(node)
        if not is_elementwise(node) or node in self.inner or self.inner.intersection(operands):
            return None
        if any(scalar_of(x) is None for x in node.all_input_nodes if x not in operands):
            return None
        roots = {x if x in self._splits else self.root.get(x, x) for x in operands}
        return roots.pop() if len(roots) == 1 and all(map(is_float, roots)) else None

    def _continues(self, root: Node, user: Node) -> bool:
        """A function must end in a quantize, so a comparison cannot be its last step."""
        return self.root.get(user) is root and (is_float(user) or user in self.inner)


def _is_summed_square(node: Node) -> bool:
    """Rounded one by one, most squares would vanish beside the largest."""
    user = only_user(node)
    if user is None or op_of(user) not in (aten.sum, aten.mean) or not is_float(node):
        return False
    is_self_product = op_of(node) is aten.mul and node.args[0] is node.args[1]
    return is_self_product or (op_of(node) is aten.pow and scalar_of(node.args[1]) == 2)


def _fuses_with_its_user(node: Node) -> bool:
    """Whether the next op only scales, offsets or clamps the result on its way to a quantize."""
    user = only_user(node)
    if user is None or not is_float(user) or variable_inputs(user) != [node]:
        return False
    if op_of(user) in CLAMPS:
        return op_of(node) in LAYERS | MATMULS | _ARITHMETIC and len(user.all_input_nodes) == 1
    if op_of(node) in MATMULS:
        return op_of(user) in (aten.mul, aten.div) and scalar_of(user.args[1]) is not None
    return op_of(node) is aten.mul and op_of(user) is aten.add and len(variable_inputs(node)) == 1
