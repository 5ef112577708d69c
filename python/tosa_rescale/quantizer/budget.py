"""Spends a budget of NPU cycles on the sites that gain most from int16.

The table of costs ranks the sites, but only Vela knows what fuses. So it measures each choice.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch.export import ExportedProgram

from ..api import compile
from ..arm.vela import estimate
from ..errors import CompileError, InputError
from ..native import TARGETS
from .costs import int8_cycles
from .model import Model
from .placement import Site
from .plan import Plan
from .search import hardest_clips, rank_sites
from .simulation import noise_of
from .widening import Prices

# Whose cycles stand for those of plain TOSA, as in the table of costs.
_STAND_IN = "ethos-u85"
_MOST_MEASUREMENTS = 6
# The search ends once this share of the budget is spent.
_NEARLY_ALL = 0.98


class _Point(NamedTuple):
    allowance: float  # In the table's cycles.
    cycles: float  # In Vela's.


def widen_within_budget(
    model: Model,
    plan: Plan,
    free: list[Site],
    target: str,
    max_slowdown: float,
    export: Callable[[Plan], ExportedProgram],
) -> Plan:
    npu = target if TARGETS[target].is_compiled_by_vela else _STAND_IN

    def measure(plan: Plan) -> float:
        try:
            return estimate(compile(export(plan), npu).flatbuffer, npu).cycles
        except CompileError:
            if not plan.wide:
                raise
            return math.inf

    narrowest = measure(Plan(plan.choices, plan.weights, plan.constants))
    budget = max_slowdown * narrowest
    if (least := measure(plan) if plan.wide else narrowest) > budget:
        raise InputError(
            f"the int16 overrides alone take {least / narrowest:.2f} times the cycles of int8,"
            f" which is more than the max_slowdown of {max_slowdown:g}"
        )
    noise = noise_of(model, plan, model.recordings)
    excess = (noise / noise.max()).nan_to_num(1) if noise.numel() else noise
    prices = Prices(plan.choices, TARGETS[target])
    in_table = int8_cycles(model.module, TARGETS[target])
    fits, too_slow = _Point(0, least), None
    allowance = (max_slowdown - least / narrowest) * in_table
    clips = hardest_clips(model, excess)
    ranked = rank_sites(model, plan, free, prices, allowance, clips, excess)
    measured = {plan.wide: least}
    candidates = [plan]
    for _ in range(_MOST_MEASUREMENTS):
        trial = plan.widened(prices.best_within(ranked, allowance, plan.wide))
        if trial.wide not in measured:
            measured[trial.wide] = measure(trial)
            candidates += [trial] if measured[trial.wide] <= budget else []
        point = _Point(allowance, measured[trial.wide])
        fits, too_slow = (point, too_slow) if point.cycles <= budget else (fits, point)
        if fits.cycles > _NEARLY_ALL * budget or fits.allowance >= prices.total(ranked):
            break
        allowance = _next_allowance(fits, too_slow, least, budget)
    return min(candidates, key=lambda x: float(noise_of(model, x, clips).sum()))


def _next_allowance(fits: _Point, too_slow: _Point | None, least: float, budget: float) -> float:
    """Where a line through what was measured meets the budget, but not too near either end."""
    if too_slow is None:
        growth = (budget - least) / (fits.cycles - least) if fits.cycles > least else math.inf
        return fits.allowance * min(growth, 4)
    share = (budget - fits.cycles) / (too_slow.cycles - fits.cycles)
    return fits.allowance + (too_slow.allowance - fits.allowance) * min(max(share, 0.2), 0.8)
