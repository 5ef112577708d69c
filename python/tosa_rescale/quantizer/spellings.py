"""Replaces a softmax or a norm that a user wrote out with the one op that means the same.

Quantized step by step they lose most of their precision, and there is no end to their spellings.
So none is matched. A group of ops that depends on one tensor, through statistics of its rows, is
run on random probes in float64, and replaced if it computes a known function.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node, map_arg

from ..pytorch.graphs import argument_of, is_float, op_of, walk
from .editing import (
    add_call,
    add_constant,
    add_module_paths,
    add_step,
    constant_of,
    module_paths,
    only_user,
    rewrite,
    shape_of,
    variable_inputs,
)
from .ops import SOFTMAXES, STATISTICS, aten, is_elementwise

_LAST_STEPS = frozenset([aten.mul, aten.div, aten.sub, aten.add, aten.exp, aten.log])
_REDUCTIONS = STATISTICS | SOFTMAXES | {aten.amax, aten.max}
# Probes cannot show where a step with a kink would bite. Only on a statistic is one a mere guard.
_SMOOTH_STEPS = _LAST_STEPS | {aten.pow, aten.neg, aten.abs, aten.reciprocal, aten.expand}
_SHAPE_STEPS = frozenset([aten.reshape, aten.unsqueeze, aten.squeeze, aten.expand, aten.repeat])
_MOST_STEPS = 24

# An epsilon is negligible beside the first, and dominates the second.
_LARGE_PROBE, _SMALL_PROBE = 1e6, 1e-15
# Keeps a row of zeros from 0 / 0, where the spelling has no epsilon.
_LEAST_EPSILON = 1e-24
# An epsilon beside the root, not under it, is another function. It is replaced only if rows of
# these sizes, as shares of the tensor's peak, differ by less than the tolerance.
_ROW_SIZES = (1 / 3, 1 / 100)
_NORM_TOLERANCE = 2e-3
_SOFTMAX_TOLERANCE = 1e-4


class _Group(NamedTuple):
    """`steps` compute their last from `root`, with statistics over `axes`."""

    root: Node
    steps: list[Node]
    axes: list[int]

    def run(self, probe: Tensor) -> Tensor:
        values: dict[Node, Any] = {self.root: probe}
        for step in self.steps:
            target: Any = step.target
            args, kwargs = map_arg((step.args, step.kwargs), lambda x: _value_of(x, values))
            values[step] = target(*args, **kwargs)
        return torch.as_tensor(values[self.steps[-1]]).double()

    def probe(self, size: float, seed: int = 0) -> Tensor:
        """Its mean is not zero, which tells a layer norm from an RMS norm."""
        generator = torch.Generator().manual_seed(seed)
        return size * (torch.randn(shape_of(self.root), generator=generator).double() + 0.5)


def _value_of(node: Node, values: dict[Node, Any]) -> Any:
    return values[node] if node in values else constant_of(node)


def respell(module: GraphModule, peak_of: Callable[[Node], float]) -> None:
    """`peak_of` gives the largest magnitude that a tensor typically holds."""
    for node in list(walk(module)):
        if op_of(node) in _LAST_STEPS and is_float(node):
            for group in reversed(list(_groups_ending_at(node))):
                if _as_softmax(group) or _as_norm(group, peak_of(group.root) or 1.0):
                    add_module_paths(node, [x for step in group.steps for x in module_paths(step)])
                    break
    for graph in {node.graph: None for node in walk(module)}:
        graph.eliminate_dead_code()


def _groups_ending_at(last: Node) -> Iterator[_Group]:
    """From the shortest to the longest."""
    steps: list[Node] = []
    frontier, axes = {last}, None
    while frontier and len(steps) < _MOST_STEPS:
        step = max(frontier)
        if not _is_step(step, last):
            return
        if op_of(step) in _REDUCTIONS and shape_of(argument_of(step, 0)) == shape_of(last):
            if axes not in (None, _axes_of(step)):
                return
            axes = _axes_of(step)
        steps.insert(0, step)
        frontier = frontier - {step} | set(variable_inputs(step))
        if axes and len(frontier) == 1:
            [root] = frontier
            if is_float(root) and shape_of(root) == shape_of(last):
                yield _Group(root, list(steps), axes)


def _is_step(node: Node, last: Node) -> bool:
    if op_of(node) in _REDUCTIONS or node.target is operator.getitem:
        return True
    if not isinstance(node.meta.get("val"), Tensor):
        return False
    is_statistic = all(shape_of(x).numel() < shape_of(last).numel() for x in variable_inputs(node))
    if is_statistic and (is_elementwise(node) or op_of(node) in _SHAPE_STEPS):
        return True
    return op_of(node) in _SMOOTH_STEPS


def _axes_of(reduction: Node) -> list[int]:
    rank = len(shape_of(argument_of(reduction, 0)))
    given: Any = reduction.kwargs.get("dim", argument_of(reduction, 1))
    axes = [given] if isinstance(given, int) else given or range(rank)
    return sorted(axis % rank for axis in axes) if rank else []


def _is_close(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    return bool((actual - expected).norm() <= tolerance * expected.norm())


def _as_softmax(group: _Group) -> bool:
    if len(group.axes) > 1 or not any(op_of(x) in SOFTMAXES | {aten.exp} for x in group.steps):
        return False
    [axis], last = group.axes, group.steps[-1]
    probes = [group.probe(size) for size in (1.0, 4.0)]
    results = [group.run(probe) for probe in probes]
    for op in (aten.softmax.int, aten.log_softmax.int):
        pairs = zip(probes, results, strict=True)
        if all(_is_close(result, op(x, axis), _SOFTMAX_TOLERANCE) for x, result in pairs):
            rewrite(last, op, group.root, axis)
            return True
    return False


def _as_norm(group: _Group, peak: float) -> bool:
    """The function is gain * d / sqrt(mean(d²) + epsilon), where d is x, or x less its mean."""
    others = [axis for axis in range(len(shape_of(group.root))) if axis not in group.axes]

    def normalized(x: Tensor, centred: bool, epsilon: float = 0) -> Tensor:
        d = x - x.mean(group.axes, keepdim=True) if centred else x
        return d * (d.square().mean(group.axes, keepdim=True) + epsilon).rsqrt()

    def over_rows(x: Tensor) -> Tensor:
        return x.sum(others, keepdim=True) if others else x

    large = group.probe(_LARGE_PROBE)
    result = group.run(large)
    for centred in (True, False):
        unit = normalized(large, centred)
        gain = over_rows(result * unit) / over_rows(unit.square())
        if not gain.any() or not _is_close(gain * unit, result, _NORM_TOLERANCE):
            continue
        small = unit * _SMALL_PROBE
        shrinking = float(group.run(small).norm() / result.norm())
        if not shrinking > 0:
            continue
        epsilon = max(_SMALL_PROBE**2 * (shrinking**-2 - 1), _LEAST_EPSILON)
        # The gain of a single row fits any function on the probe that it came from.
        sizes = (_LARGE_PROBE / 4, *(peak * size for size in _ROW_SIZES))
        probes = (group.probe(size, seed=1) for size in sizes)
        if all(
            _is_close(group.run(x), gain * normalized(x, centred, epsilon), _NORM_TOLERANCE)
            for x in probes
        ):
            _write_norm(group, centred, gain.float(), epsilon)
            return True
    return False


def _write_norm(group: _Group, centred: bool, gain: Tensor, epsilon: float) -> None:
    """The gain and the offset that follow a norm become its own."""
    last, offset = group.steps[-1], torch.zeros_like(gain)
    while (user := only_user(last)) and (factor := _row_constant(user, last, gain)) is not None:
        if op_of(user) is aten.mul:
            gain, offset = gain * factor, offset * factor
        elif centred:
            offset = offset + factor
        else:
            break
        last = user
    rank = gain.dim()
    order = [*(axis for axis in range(rank) if axis not in group.axes), *group.axes]
    sizes = [gain.shape[axis] for axis in group.axes]
    is_in_order = order == list(range(rank))
    rows = group.root if is_in_order else add_step(last, aten.permute.default, group.root, order)
    constants = [add_constant(last, gain.reshape(sizes), f"{last.name}_gain")]
    if centred:
        constants.append(add_constant(last, offset.reshape(sizes), f"{last.name}_offset"))
    norm = aten.layer_norm.default if centred else aten.rms_norm.default
    if is_in_order:
        rewrite(last, norm, rows, sizes, *constants, epsilon)
    else:
        result = add_call(last, last, norm, rows, sizes, *constants, epsilon)
        result.meta["val"] = rows.meta["val"]
        rewrite(last, aten.permute.default, result, [order.index(axis) for axis in range(rank)])


def _row_constant(user: Node, operand: Node, like: Tensor) -> Tensor | None:
    """What `user` multiplies its operand by, or adds to it, if that is the same for each row."""
    if (
        op_of(user) not in (aten.mul, aten.add)
        or user.kwargs
        or shape_of(user) != shape_of(operand)
    ):
        return None
    other = user.args[1] if user.args[0] is operand else user.args[0]
    value = torch.tensor(other) if isinstance(other, int | float) else constant_of(other)
    fits = value is not None and (like + value).shape == like.shape
    return value if fits else None
