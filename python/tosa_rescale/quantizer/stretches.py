"""Finds the stretches of ops that are kept whole, with no quantize between them."""

from torch.fx import Node

from .graphs import is_float, only_user, scalar_of, variable_inputs
from .ops import CLAMPS, LAYERS, MATMULS, STATISTICS, aten, is_elementwise, op_of

_ARITHMETIC = frozenset([aten.add, aten.sub, aten.mul])
_ROOTS = frozenset([aten.sqrt, aten.rsqrt])
_NORM_STEPS = STATISTICS | _ARITHMETIC | _ROOTS | {aten.pow, aten.reciprocal}
_LONGEST_NORM = 12


class Stretches:
    """`inner` holds the nodes that are left in float.

    `root` maps each step of an elementwise function of one tensor to that tensor.
    """

    def __init__(self, nodes: list[Node], masked_scores: set[Node]) -> None:
        self.inner = set(masked_scores)
        self.root: dict[Node, Node] = {}
        for node in nodes:
            if steps := _steps_of_norm(node):
                self.inner.update(steps, _steps_before_gain_and_offset(node))
        for node in nodes:
            if _is_summed_square(node):
                self.inner.add(node)
            elif (root := self._root_of(node)) is not None:
                self.root[node] = root
            elif _fuses_with_its_user(node):
                self.inner.add(node)
        for node in reversed(self.root):
            if all(self._continues(self.root[node], user) for user in node.users):
                self.inner.add(node)

    def _root_of(self, node: Node) -> Node | None:
        operands = variable_inputs(node)
        if not is_elementwise(node) or node in self.inner or self.inner.intersection(operands):
            return None
        if any(scalar_of(x) is None for x in node.all_input_nodes if x not in operands):
            return None
        roots = {self.root.get(operand, operand) for operand in operands}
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


def _steps_of_norm(node: Node) -> set[Node]:
    """The steps before `node`, if it ends a normalization that a user wrote out.

    That is a product or quotient that depends on one tensor, through a root of its statistics.
    """
    if op_of(node) not in (aten.mul, aten.div) or len(variable_inputs(node)) != 2:
        return set()
    steps: set[Node] = set()
    frontier = set(variable_inputs(node))
    while len(frontier) > 1 and len(steps) < _LONGEST_NORM:
        latest = max(frontier)
        if op_of(latest) not in _NORM_STEPS or not set(latest.users) <= steps | {node}:
            return set()
        steps.add(latest)
        frontier = frontier - {latest} | set(variable_inputs(latest))
        if len(frontier) == 1 and _is_centred(next(iter(frontier)), steps | {node}):
            [centred] = frontier
            steps.add(centred)
            frontier = set(variable_inputs(centred))
    ops = set(map(op_of, steps))
    is_norm = len(frontier) == 1 and ops & STATISTICS and ops & _ROOTS
    # With its epsilon outside the root, a norm is too steep near zero to be kept whole in int16.
    after_roots = {op_of(user) for step in steps if op_of(step) in _ROOTS for user in step.users}
    return steps if is_norm and aten.add not in after_roots else set()


def _is_centred(node: Node, users: set[Node]) -> bool:
    """Whether the node is x - mean(x), for these users alone."""
    if op_of(node) is not aten.sub or not set(node.users) <= users:
        return False
    x, mean = node.args[:2]
    is_mean = isinstance(mean, Node) and op_of(mean) is aten.mean and mean.args[0] is x
    return isinstance(mean, Node) and is_mean and only_user(mean) is node


def _steps_before_gain_and_offset(normalized: Node) -> list[Node]:
    steps = [normalized]
    for op in (aten.mul, aten.add):
        user = only_user(steps[-1])
        if user and op_of(user) is op and variable_inputs(user) == steps[-1:]:
            steps.append(user)
    return steps[:-1]
