"""Chooses the sites to widen to int16: those that buy the most accuracy for their cycles."""

import bisect
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx import Node

from ..native import TARGETS
from ..pytorch.graphs import walk
from ..pytorch.interpreter import Visit
from .costs import int8_cycles, products_of
from .editing import shape_of
from .model import Clip, Model, numbers_of
from .options import Options
from .placement import Site
from .plan import Plan
from .sensitivity import backward_passes, harm_of, in_float
from .simulation import noise_by_frame, noise_of, noise_ratio, rounding_of
from .widening import Prices

# Unless the target is lower, the search settles for this much less than all-int16.
_CEILING_MARGIN_DB = 2.0
# Unless the user names a target, it spends on the usual one only this share of int8's cycles, as
# the table counts them, or what any model can spare: half a millisecond at 500 MHz. It spends more
# to keep every sample above the least figure, and as much again to go from poor to fair.
_USUAL_SLOWDOWN, _CYCLES_TO_SPARE = 0.27, 250_000
_LEAST_SQNR, _POOR_SQNR, _FAIR_SQNR = 9.0, 17.0, 20.0
# Unseen samples do worse than these. A large model that reaches the goal with less than this share
# spends the rest of it as a margin.
_SLOWDOWN_FOR_MARGIN = 0.12
# The search runs on the hardest clips, and on no more frames of them than this.
_SEARCH_CLIPS, _SEARCH_FRAMES = 12, 256
_RANKING_CLIPS = 8
# How much simulation to spend on narrowing again, and a core's seconds for each kind of work.
# They are constants so that the result does not depend on the machine.
_NARROWING_SECONDS = 8.0
_SECONDS_PER_OP, _SECONDS_PER_ELEMENT, _SECONDS_PER_PRODUCT = 5e-5, 3e-9, 3e-11
_MOST_NARROWING_TRIALS = 96


def widen_to_target(
    model: Model, plan: Plan, free: list[Site], options: Options, finish: Callable[[Plan], Plan]
) -> tuple[Plan, bool]:
    """Widens among the `free` sites until each part of each frame is good.

    Also says whether it stopped short of that to save cycles. `finish` does the later steps.
    """
    wanted = noise_ratio(options.target_sqnr)
    noise = noise_of(model, plan, model.recordings)
    if not (noise > wanted).any():
        return plan, False
    # Each part has its own goal, so that one which int16 cannot help does not lower the others'.
    ceiling = noise_of(model, plan.widened(free), model.recordings).amax(0)
    allowed = (ceiling / noise_ratio(_CEILING_MARGIN_DB)).clamp(min=wanted)
    if not (noise > allowed).any():
        return plan, False
    excess = (noise / allowed).nan_to_num(0)
    hardest = hardest_clips(model, excess)
    prices = Prices(plan.choices, TARGETS[options.target])
    allowance = _allowance(model, options)
    ranked = rank_sites(model, plan, free, prices, allowance, hardest, excess)
    judge = _Judge(model, plan, allowed)

    def extend(widened: list[Site], clips: list[Clip], among: list[Site] = ranked) -> list[Site]:
        """Adds the shortest run of the best remaining sites that reaches the goal."""
        taken = set(widened)
        rest = [site for site in among if site not in taken]
        count = bisect.bisect_left(
            range(len(rest)), True, key=lambda n: judge.passes(widened + rest[:n], clips)
        )
        return widened + rest[:count]

    def settle_for(decibels: float) -> None:
        judge.allowed = allowed.clamp(min=noise_ratio(decibels))

    everything = list(model.recordings)
    affordable = prices.best_within(ranked, allowance, plan.wide)
    is_limited = options.given_sqnr is None and len(affordable) < len(ranked)
    if is_limited and not judge.passes(affordable, hardest):
        settle_for(max(_LEAST_SQNR, options.min_sqnr))
        if not judge.passes(affordable, everything):
            finished = _Judge(model, finish(plan.widened(affordable)), judge.allowed)
            if not finished.passes([], everything):
                affordable = extend(affordable, everything)
        settle_for(_POOR_SQNR)
        if not judge.passes(affordable, hardest):
            settle_for(_FAIR_SQNR)
            near = prices.best_within(ranked, allowance, [*plan.wide, *affordable])
            if judge.passes(affordable + near, hardest):
                affordable = extend(affordable, hardest, near)
        return plan.widened(affordable), True

    widened = extend([], hardest)
    # The last site added may be a large step, which makes small ones before it needless.
    last_frame = judge.frames_run + _NARROWING_SECONDS / _seconds_per_frame(model)
    for site in widened[::-1][:_MOST_NARROWING_TRIALS]:
        without = [other for other in widened if other is not site]
        if judge.frames_run < last_frame and judge.passes(without, hardest):
            widened = without
    if len(numbers_of(hardest)) < len(model.frames) and not judge.passes(widened, everything):
        widened = extend(widened, everything)
    if is_limited and allowance > _CYCLES_TO_SPARE:
        margin = _SLOWDOWN_FOR_MARGIN * int8_cycles(model.module, TARGETS[options.target])
        margin -= prices.total(widened)
        widened += prices.best_within(ranked, margin, [*plan.wide, *widened])
    return plan.widened(widened), False


def likely_wide(model: Model, plan: Plan, clips: list[Clip], options: Options) -> list[Site]:
    """What a search would widen first, with the cycles that it may spend."""
    prices = Prices(plan.choices, TARGETS[options.target])
    allowance, excess = _allowance(model, options), torch.ones(1, model.reference.part_count)
    ranked = rank_sites(model, plan, list(plan.choices), prices, allowance, clips, excess)
    return prices.best_within(ranked, allowance, ())


def _allowance(model: Model, options: Options) -> float:
    cycles = int8_cycles(model.module, TARGETS[options.target])
    if options.max_slowdown is not None:
        return (options.max_slowdown - 1) * cycles
    return max(_USUAL_SLOWDOWN * cycles, _CYCLES_TO_SPARE)


class _Judge:
    def __init__(self, model: Model, plan: Plan, allowed: Tensor) -> None:
        self._model, self._plan, self.allowed = model, plan, allowed
        self.frames_run = 0

    def passes(self, widened: Sequence[Site], clips: list[Clip]) -> bool:
        """Stops at the first bad frame, and moves its clip to the front for the next trial."""
        visit = rounding_of(self._plan.widened(widened))
        for index, clip in enumerate(clips):
            for noise in noise_by_frame(self._model, clip, visit):
                self.frames_run += 1
                if (noise > self.allowed).any():
                    clips.insert(0, clips.pop(index))
                    return False
        return True


def hardest_clips(model: Model, excess: Tensor) -> list[Clip]:
    """`excess` has the noise over what is allowed, for each frame and part."""
    by_frame = excess.amax(1)
    clips = sorted(model.recordings, key=lambda clip: -by_frame[list(clip)].max())[:_SEARCH_CLIPS]
    return [clip[: _SEARCH_FRAMES // len(clips)] for clip in clips]


def rank_sites(
    model: Model,
    plan: Plan,
    sites: list[Site],
    prices: Prices,
    allowance: float,
    clips: list[Clip],
    excess: Tensor,
) -> list[Site]:
    """By the noise that int16 removes for each cycle, above all in the parts that miss most.

    The derivative is taken in the float model, and again in one that has spent the allowance
    by that. In all-int8, the model may be so far off that its derivative means nothing.
    """
    owners = {node: site for site in sites for node in site.rounded}
    emphasis = excess.amax(0).clamp(max=1) ** 2

    def removed(node: Node, value: Tensor) -> Tensor:
        choices = plan.choices[owners[node]]
        return choices["int8"].round(value).sub_(choices["int16"].round(value))

    def removed_nearby(node: Node, value: Tensor) -> Tensor:
        """The derivative at a code says nothing of a flat part that was clipped away."""
        step = plan.choices[owners[node]]["int8"].scale
        return removed(node, value).clamp_(-step, step)

    def harm_at(point: Visit, error_of: Callable[[Node, Tensor], Tensor]) -> dict[Site, float]:
        count = _RANKING_CLIPS
        passes = backward_passes(model, point, clips[:count], owners, emphasis, count)
        return harm_of(passes, owners, error_of)

    first = harm_at(in_float(plan.constants), removed)
    likely = prices.best_within(prices.ranked(first, plan.wide), allowance, plan.wide)
    second = harm_at(rounding_of(plan.widened(likely)), removed_nearby)
    return prices.ranked({site: first[site] + second[site] for site in sites}, plan.wide)


def _seconds_per_frame(model: Model) -> float:
    ops = [x for x in walk(model.module) if x.op == "call_function"]
    elements = sum(shape_of(x).numel() for x in ops if isinstance(x.meta.get("val"), Tensor))
    return (
        (len(ops) + 1) * _SECONDS_PER_OP
        + elements * _SECONDS_PER_ELEMENT
        + sum(map(products_of, ops)) * _SECONDS_PER_PRODUCT
    )
