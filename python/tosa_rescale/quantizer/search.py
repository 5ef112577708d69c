"""Chooses the sites to widen to int16: those that buy the most accuracy for their cycles."""

import bisect
import itertools
from collections.abc import Sequence

from torch import Tensor
from torch.fx import Node

from ..native import TARGETS, Target
from ..pytorch.graphs import walk
from .costs import best_within, int8_cycles, products_of, widening_cost
from .editing import shape_of
from .model import Clip, Model, numbers_of
from .options import Options
from .placement import Site
from .plan import Plan
from .sensitivity import backward_passes, harm_of, in_float
from .simulation import noise_by_frame, noise_of, noise_ratio, rounding_of

# Unless the target is lower, the search settles for this much less than all-int16.
_CEILING_MARGIN_DB = 2.0
# Unless the user names a target, it spends on the usual one only this share of int8's cycles, as
# the table counts them, or what any model can spare: half a millisecond at 500 MHz. It spends more
# to keep every sample above the least figure, and as much again if that reaches the fair one.
_USUAL_SLOWDOWN, _CYCLES_TO_SPARE = 0.25, 250_000
_LEAST_SQNR, _FAIR_SQNR = 12.0, 20.0
# The search runs on the hardest clips, and on no more frames of them than this.
_SEARCH_CLIPS, _SEARCH_FRAMES = 12, 256
_RANKING_CLIPS = 8
# How much simulation to spend on narrowing again, and a core's seconds for each kind of work.
# They are constants so that the result does not depend on the machine.
_NARROWING_SECONDS = 8.0
_SECONDS_PER_OP, _SECONDS_PER_ELEMENT, _SECONDS_PER_PRODUCT = 5e-5, 3e-9, 3e-11
_MOST_NARROWING_TRIALS = 96


def widen_to_target(
    model: Model, plan: Plan, free: list[Site], options: Options
) -> tuple[Plan, bool]:
    """Widens among the `free` sites until each part of each frame is good.

    Also says whether it stopped short of that to save cycles.
    """
    target, wanted = TARGETS[options.target], noise_ratio(options.target_sqnr)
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
    ranked = rank_sites(model, plan, free, target, hardest, excess)
    judge = _Judge(model, plan, allowed)

    def extend(widened: list[Site], clips: list[Clip], among: list[Site] = ranked) -> list[Site]:
        """Adds the shortest run of the best remaining sites that reaches the goal."""
        taken = set(widened)
        rest = [site for site in among if site not in taken]
        count = bisect.bisect_left(
            range(len(rest)), True, key=lambda n: judge.passes(widened + rest[:n], clips)
        )
        return widened + rest[:count]

    everything = list(model.recordings)
    allowance = max(_USUAL_SLOWDOWN * int8_cycles(model.module, target), _CYCLES_TO_SPARE)
    costs = {site: widening_cost(site, target) for site in ranked}
    affordable = best_within(costs, allowance)
    is_limited = options.given_sqnr is None and len(affordable) < len(ranked)
    if is_limited and not judge.passes(affordable, hardest):
        judge.allowed = allowed.clamp(min=noise_ratio(max(_LEAST_SQNR, options.min_sqnr)))
        if not judge.passes(affordable, everything):
            affordable = extend(affordable, everything)
        judge.allowed = allowed.clamp(min=noise_ratio(_FAIR_SQNR))
        for site in affordable:
            del costs[site]
        near = best_within(costs, allowance)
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
    return plan.widened(widened), False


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
    model: Model, plan: Plan, sites: list[Site], target: Target, clips: list[Clip], excess: Tensor
) -> list[Site]:
    """By the noise that int16 removes for each cycle, above all in the parts that miss most."""
    owners = {node: site for site in sites for node in site.rounded}

    def removed(node: Node, value: Tensor) -> Tensor:
        choices = plan.choices[owners[node]]
        return choices["int8"].round(value).sub_(choices["int16"].round(value))

    emphasis = excess.amax(0).clamp(max=1) ** 2
    passes = itertools.chain.from_iterable(
        backward_passes(model, point, clips[:_RANKING_CLIPS], owners, emphasis, _RANKING_CLIPS)
        for point in (in_float(plan.constants), rounding_of(plan))
    )
    harm = harm_of(passes, owners, removed)
    return sorted(sites, key=lambda site: -harm[site] / widening_cost(site, target))


def _seconds_per_frame(model: Model) -> float:
    ops = [x for x in walk(model.module) if x.op == "call_function"]
    elements = sum(shape_of(x).numel() for x in ops if isinstance(x.meta.get("val"), Tensor))
    return (
        (len(ops) + 1) * _SECONDS_PER_OP
        + elements * _SECONDS_PER_ELEMENT
        + sum(map(products_of, ops)) * _SECONDS_PER_PRODUCT
    )
