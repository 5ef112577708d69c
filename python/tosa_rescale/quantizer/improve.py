"""Makes the model more accurate at the same widths.

Each step is fitted to most of the calibration data, and kept only if it does better on the rest.
"""

from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch.fx import Node

from ..native import TARGETS
from ..pytorch.graphs import argument_of, op_of, placeholders_of, results_of
from ..pytorch.interpreter import Visit
from .biases import correct_biases
from .calibrate import Observations, calibrate
from .clipping import clip_ranges, clippable_sites, empty_histograms, fill_histograms
from .editing import constant_of
from .gains import equalize
from .groups import group_channels
from .layer_inputs import gather_inputs
from .model import Clip, Model, spread, windows
from .ops import TRANSPOSED_CONVOLUTIONS
from .options import Options
from .outliers import take_outliers_apart
from .overrides import outermost_first
from .plan import Plan
from .ranges import Layout, choose_ranges, lay_out
from .refitting import refit_weights
from .rotation import rotate_streams
from .search import likely_wide
from .sensitivity import LONGEST_CLIP, backward_passes, in_float
from .simulation import noise_of, noise_ratio, rounding_of
from .weights import layers_by_weight, round_weights

_HELD_OUT_EVERY = 4
# More clips than these add time and little else. Ranges still come from all.
_MOST_FITTED, _MOST_HELD_OUT = 48, 16
# A step must lower the noise by this much, and is not tried on noise this far below the target.
_LEAST_GAIN_DB, _NEGLIGIBLE_DB = 0.1, 20.0
_CLEAR_GAIN_DB, _RUINED_DB = 6.0, 6.0


class Draft(NamedTuple):
    """A plan, with the graph that it is for and what was seen of that."""

    model: Model
    observations: Observations
    layout: Layout
    plan: Plan


@dataclass(frozen=True)
class Trial:
    fitted: list[Clip]
    held_out: list[Clip]
    negligible: float

    @classmethod
    def of(cls, model: Model, options: Options) -> "Trial":
        clips = windows(model.recordings, LONGEST_CLIP)
        held_out = clips[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
        del clips[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
        negligible = noise_ratio(options.target_sqnr + _NEGLIGIBLE_DB)
        return cls(spread(clips, _MOST_FITTED), spread(held_out, _MOST_HELD_OUT), negligible)

    def noise(self, model: Model, plan: Plan) -> float:
        """The geometric mean of each held-out frame's worst part, or zero if there are none."""
        if not self.held_out or not model.reference.part_count:
            return 0
        return float(
            noise_of(model, plan, self.held_out).amax(1).clamp(min=1e-12).log().mean().exp()
        )


def _is_better(noise: float, before: float) -> bool:
    return noise < before * noise_ratio(_LEAST_GAIN_DB)


def draft_of(model: Model, observations: Observations, splits: Set[str]) -> Draft:
    """Ranges that cover what was seen, and weights still in float."""
    layout = lay_out(model.module, model.state, observations, splits)
    return Draft(model, observations, layout, Plan(choose_ranges(layout, observations), {}))


def improve(draft: Draft, splits: Set[str], options: Options) -> Draft:
    trial = Trial.of(draft.model, options)

    def noise_in(draft: Draft) -> float:
        wide = draft.layout.sites if options.activations == "int16" else ()
        return trial.noise(draft.model, draft.plan.widened(wide))

    def clipped(draft: Draft, noise: float) -> tuple[Draft, float]:
        if options.activations == "int16":
            return draft, noise
        plan, noise = _with_clipping(draft, trial, noise)
        return draft._replace(plan=plan), noise

    if (plain_noise := noise_in(draft)) > trial.negligible:
        rotated = _with_rotation(draft, splits, trial)
        if rotated and _is_better(new_noise := noise_in(rotated), plain_noise):
            draft, plain_noise = rotated, new_noise
        grouped = _with_groups(draft, splits, trial, options)
        best, noise = (grouped, noise_in(grouped)) if grouped else (draft, plain_noise)
        gained = _with_gains(best, splits, trial, options)
        # Before their ranges are chosen, a few bad ones can hide what these steps have gained.
        is_hidden = noise > noise_ratio(_RUINED_DB)
        if gained and (_is_better(new_noise := noise_in(gained), noise) or is_hidden):
            best, noise = gained, new_noise
        is_in_doubt = (grouped or is_hidden) and noise > plain_noise * noise_ratio(_CLEAR_GAIN_DB)
        best, noise = clipped(best, noise)
        if is_in_doubt:
            plain, plain_noise = clipped(draft, plain_noise)
            best = best if _is_better(noise, plain_noise) else plain
        is_widened = options.activations == "auto" and noise > noise_ratio(options.target_sqnr)
        draft = (is_widened and _with_outliers_apart(draft, best, splits, trial, options)) or best
    return draft._replace(plan=_with_rounded_weights(draft, trial, options))


def _with_outliers_apart(
    draft: Draft, rival: Draft, splits: Set[str], trial: Trial, options: Options
) -> Draft | None:
    """None unless it beats the rival once both are widened: in int8 alone it gains little."""

    def widened(draft: Draft) -> Plan:
        return draft.plan.widened(likely_wide(draft.model, draft.plan, trial.fitted, options))

    layers, costs = _scalable_layers(draft.model), TARGETS[options.target].int8_costs
    model = take_outliers_apart(draft.model, draft.layout, layers, trial.fitted, costs)
    if not (apart := _recalibrated(model, splits)):
        return None
    apart = _with_gains(apart, splits, trial, options) or apart
    apart = apart._replace(plan=widened(apart))
    plan, noise = _with_clipping(apart, trial, trial.noise(apart.model, apart.plan))
    if not _is_better(noise, trial.noise(rival.model, widened(rival))):
        return None
    return apart._replace(plan=replace(plan, wide=frozenset()))


def _with_groups(draft: Draft, splits: Set[str], trial: Trial, options: Options) -> Draft | None:
    layers, target = _scalable_layers(draft.model), TARGETS[options.target]
    model = group_channels(
        draft.model, draft.layout, draft.plan.choices, layers, trial.fitted, target
    )
    return _recalibrated(model, splits)


def _with_rotation(draft: Draft, splits: Set[str], trial: Trial) -> Draft | None:
    model = rotate_streams(draft.model, _scalable_layers(draft.model), trial.fitted)
    return _recalibrated(model, splits)


def _recalibrated(model: Model | None, splits: Set[str]) -> Draft | None:
    if model is None:
        return None
    observations, _ = calibrate(model.module, model.numbered(model.recordings))
    return draft_of(model, observations, splits)


def _with_gains(draft: Draft, splits: Set[str], trial: Trial, options: Options) -> Draft | None:
    model, quantized = draft.model, {node for site in draft.layout.sites for node in site.sources}
    layers, narrow = _scalable_layers(model), _narrow_layers(model, options)
    affines, constants = equalize(model, layers, narrow, quantized, trial.fitted)
    if not affines:
        return None
    observations, _ = calibrate(model.module, model.numbered(model.recordings), constants)
    draft = draft_of(model, observations, splits)
    return draft._replace(plan=replace(draft.plan, constants=constants, affines=affines))


def _with_clipping(draft: Draft, trial: Trial, noise: float) -> tuple[Plan, float]:
    """The model's own inputs and outputs keep their whole ranges, and so does its state."""
    model, observations, layout, plan = draft
    ports = {*placeholders_of(model.module), *results_of(model.module), *model.measured}
    sites = clippable_sites(layout, observations, ports)
    histograms = empty_histograms(sites, plan.choices)
    sources = {node for site in sites for node in site.sources}

    def fitted_also_to(clips: Sequence[Clip], point: Visit) -> Plan:
        fill_histograms(histograms, backward_passes(model, point, clips, sources, fewest=8))
        return replace(plan, choices=clip_ranges(plan.choices, histograms, observations))

    if not sites:
        return plan, noise
    # Later rounds run the clipped model, and so find the harm that the first could not foresee.
    count = 2 * len(trial.fitted) // 3
    clipped = fitted_also_to(trial.fitted[:count], in_float(plan.constants))
    clipped = fitted_also_to(trial.fitted[count:], rounding_of(clipped))
    if not _is_better(new_noise := trial.noise(model, clipped), noise):
        return plan, noise
    return fitted_also_to(trial.held_out, rounding_of(clipped)), new_noise


def _with_rounded_weights(draft: Draft, trial: Trial, options: Options) -> Plan:
    model, plan = draft.model, draft.plan
    narrow = _narrow_layers(model, options)
    inputs = gather_inputs(model, _unshared_layers(model), plan.constants, trial.fitted)

    def rounded(compensate: bool) -> Plan:
        arguments = (model.module, plan.choices, plan.constants, inputs, narrow, compensate)
        return replace(plan, weights=round_weights(*arguments))

    def noise_of_weights(plan: Plan) -> float:
        return trial.noise(model, replace(plan, choices={}))

    if narrow and not trial.held_out:  # The nearest codes are never the better choice in int4.
        return rounded(compensate=True)
    nearest = rounded(compensate=False)
    if (noise := noise_of_weights(nearest)) <= trial.negligible:
        return nearest
    compensated = rounded(compensate=True)
    if not _is_better(new_noise := noise_of_weights(compensated), noise):
        return nearest
    refitted = refit_weights(model, compensated, inputs.keys() & narrow, trial.fitted)
    if refitted and _is_better(noise_of_weights(refitted), new_noise):
        return refitted
    return compensated


def with_corrected_biases(model: Model, plan: Plan, options: Options) -> Plan:
    """The last step, since the mean errors depend on the widths."""
    trial = Trial.of(model, options)
    if (noise := trial.noise(model, plan)) <= trial.negligible:
        return plan
    corrected = correct_biases(model, plan, _unshared_layers(model), trial.fitted)
    if corrected is None or not _is_better(trial.noise(model, corrected), noise):
        return plan
    if options.activations == "auto":  # What the search has reached must not be lost.
        before, after = (noise_of(model, x, model.recordings).max() for x in (plan, corrected))
        if after > max(float(before), noise_ratio(options.target_sqnr)):
            return plan
    return corrected


def _unshared_layers(model: Model) -> set[Node]:
    """A weight with several uses is an unrolled recurrence, with few samples for each."""
    return {layers[0] for layers in layers_by_weight(model.module) if len(layers) == 1}


def _scalable_layers(model: Model) -> set[Node]:
    return {
        layer
        for layer in _unshared_layers(model)
        if op_of(layer) not in TRANSPOSED_CONVOLUTIONS
        if constant_of(argument_of(layer, 2)) is not None
    }


def _narrow_layers(model: Model, options: Options) -> Collection[Node]:
    named = outermost_first(model.module, options.weights)
    widths = {node: options.weights[name] for name, nodes in named.items() for node in nodes}
    return {node for node, width in widths.items() if width == "int4"}
