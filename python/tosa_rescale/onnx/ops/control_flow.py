"""`If` and `Loop`. Where the path is known they leave no trace, which also suits the Ethos-U55."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..tensors import known_number, require, value_of
from ..tracing import Region, current_region, example_of
from .table import op

_Body = Callable[..., list[Tensor]]
MAX_UNROLLED_TRIPS = 256  # Beyond these, a loop stays one, unless it collects a result each trip.
_MOST_TRIPS = 2**31 - 1  # A count beyond int32 stands for no limit.


def _fresh(x: Tensor) -> Tensor:
    """PyTorch's regions may not return an input, or a view with other strides."""
    layout = {"memory_format": torch.contiguous_format}
    copy: Tensor = current_region().record(torch.ops.aten.clone.default, [x], layout, x)
    return copy


def _trace(function: _Body, like: Sequence[Tensor]) -> tuple[Region, tuple[Tensor, ...]]:
    region = Region(current_region().origin)
    with region.recording():
        return region, tuple(map(_fresh, function(*map(region.argument, like))))


def _close(*traced: tuple[Region, Any]) -> tuple[list[Any], tuple[Tensor, ...]]:
    """The regions as operands, and the tensors that any of them reads from outside."""
    captured = tuple({k: x for r, _ in traced for k, (x, _) in r.captured.items()}.values())
    modules = [region.finish(results, captured) for region, results in traced]
    return list(map(current_region().attach, modules)), captured


def _types(tensors: Sequence[Tensor]) -> list[tuple[Any, ...]]:
    return [(tuple(x.shape), x.dtype) for x in tensors]


@op("If")
def _if(condition: Tensor, *, then_branch: _Body, else_branch: _Body) -> Sequence[Tensor]:
    if value_of(condition) is not None:
        return (then_branch if known_number(condition, "condition") else else_branch)()
    then, otherwise = _trace(then_branch, []), _trace(else_branch, [])
    require(_types(then[1]) == _types(otherwise[1]), "its branches give different shapes")
    branches, captured = _close(then, otherwise)
    operands = (condition.reshape(()), *branches, captured)
    results: Sequence[Tensor] = current_region().record(
        torch.ops.higher_order.cond, operands, {}, tuple(map(example_of, then[1]))
    )
    return results


@op("Loop")
def _loop(
    trips: Tensor | None, condition: Tensor | None, *state: Tensor, body: _Body, output_count: int
) -> list[Tensor]:
    has_condition, collects = condition is not None, output_count > len(state)
    require(has_condition or trips is not None, "it never ends")
    going = torch.tensor(True) if condition is None else condition
    is_counted = trips is None or value_of(trips) is not None
    count = known_number(trips, "trip count") if is_counted and trips is not None else _MOST_TRIPS
    unrolls = is_counted and (collects or count <= MAX_UNROLLED_TRIPS or count >= _MOST_TRIPS)
    collected: list[list[Tensor]] = []
    while unrolls and value_of(going) is not None:
        if len(collected) >= count or not known_number(going, "condition"):
            require(collected or not collects, "it collects results over no trips")
            return [*state, *(torch.stack(parts) for parts in zip(*collected, strict=True))]
        if len(collected) == MAX_UNROLLED_TRIPS and not collects:
            break
        again, *results = body(torch.tensor(len(collected)), going, *state)
        going = again if has_condition else going
        collected.append(results[len(state) :])
        state = tuple(results[: len(state)])
    require(not collects, "it collects a result from each trip, and their number is not constant")
    limit = min(count, _MOST_TRIPS) if is_counted or trips is None else trips.reshape(())
    return _while(limit, has_condition, body, [torch.tensor(len(collected)), going, *state])


def _while(limit: Any, has_condition: bool, body: _Body, first: list[Tensor]) -> list[Tensor]:
    """`first` is the trip's number, the condition and the state."""

    def test(trip: Tensor, going: Tensor, *_: Tensor) -> list[Tensor]:
        return [(trip < limit) & going.reshape(())]

    def step(trip: Tensor, going: Tensor, *state: Tensor) -> list[Tensor]:
        again, *results = body(trip, going, *state)
        # The bound changes nothing, and lets the compiler prove that the count fits int32.
        following = trip.clamp(0, _MOST_TRIPS - 1) + 1
        return [following, again.reshape(going.shape) if has_condition else going, *results]

    tested, stepped = _trace(test, first), _trace(step, first)
    require(_types(stepped[1]) == _types(first), "its state changes its shape")
    regions, captured = _close((tested[0], tested[1][0]), stepped)
    operands = (*regions, tuple(map(_fresh, first)), captured)
    results = current_region().record(
        torch.ops.higher_order.while_loop, operands, {}, tuple(map(example_of, first))
    )
    return list(results[2:])
