"""The stages, in order: prepare, calibrate, improve, plan and convert."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from torch.export import ExportedProgram
from torch.fx import Node

from ..pytorch.capture import Captured
from .budget import widen_within_budget
from .calibrate import Observations, calibrate
from .compilability import blamed_nodes, check_draft, refusal_error, refusals, stretches_at
from .convert import convert
from .improve import Draft, draft_of, improve, with_corrected_biases
from .model import Model
from .options import Options
from .overrides import check_names, names_in, pinned_widths
from .placement import Site
from .plan import Plan
from .prepare import prepare, run_float_model
from .ranges import Layout, Width, lay_out
from .regions import name_modules_in_regions
from .screening import check_finite, check_inputs_vary, find_outliers
from .search import widen_to_target
from .verdict import Summary, judge


class Progress(Protocol):
    set_description: Callable[[str], object]
    update: Callable[[], object]


class Result(NamedTuple):
    program: ExportedProgram
    summary: Summary
    warnings: list[str]


def run_stages(captured: Captured, options: Options, progress: Progress) -> Result:
    module = captured.module
    name_modules_in_regions(module)
    names = names_in(module)
    original = prepare(captured)
    names |= names_in(module)
    check_names("overrides", options.overrides, names)
    check_names("weights", options.weights, names)
    first = calibrate(module, [(0, captured.frames[0])]).observations
    splits = check_draft(module, first, options.target)

    progress.set_description("calibrating")
    masks = lay_out(module, captured.state, first, splits).masks
    check_inputs_vary(captured, masks)
    outliers = find_outliers(captured, masks)
    warnings = [f"{x.cause}; it was left out, and inputs like it will saturate" for x in outliers]
    model = run_float_model(captured, original, [x.frame for x in outliers], progress.update)
    observations, untaken = calibrate(module, model.numbered(model.recordings))
    warnings += [
        f"{region} was never taken during calibration, so its ranges come from inputs that do not"
        " take it: add inputs that do"
        for region in untaken
    ]

    result = _quantize(captured, model, observations, splits, options, progress)
    return result._replace(warnings=warnings + result.warnings)


def _quantize(
    captured: Captured,
    model: Model,
    observations: Observations,
    splits: set[str],
    options: Options,
    progress: Progress,
) -> Result:
    """Where the compiler cannot keep its bounds, quantizes inside the stretch, or else narrows."""
    while True:
        draft = draft_of(model, observations, splits)
        check_finite(model, draft.layout.sites, observations, draft.layout.masks)
        progress.set_description("improving")
        draft = improve(draft, splits, options)
        module, layout = draft.model.module, draft.layout
        pinned = pinned_widths(module, layout.sites, options.overrides)
        while True:
            progress.set_description("choosing widths")
            plan, unneeded = _choose_widths(captured, draft, pinned, options)
            plan = with_corrected_biases(draft.model, plan, options)
            program = captured.export(convert(module, plan))
            if not (refused := refusals(program, options.target)):
                return Result(program, *judge(draft.model, plan, unneeded, options))
            blamed = blamed_nodes(module, refused)
            if more := stretches_at(blamed, layout.stretches.inner):
                splits = splits | more
                break
            if not (narrowed := _wide_sites_at(blamed, layout, plan)):
                raise refusal_error(module, refused, options.target)
            pinned |= dict.fromkeys(narrowed, "int8")


def _choose_widths(
    captured: Captured, draft: Draft, pinned: dict[Site, Width], options: Options
) -> tuple[Plan, list[Site]]:
    """The plan, and the sites that would be wide in it if that had helped."""
    model = draft.model
    widths = {site: pinned.get(site, options.activations) for site in draft.layout.sites}
    free = [site for site, width in widths.items() if width == "auto"]
    plan = draft.plan.widened(site for site, width in widths.items() if width == "int16")
    if options.max_slowdown is not None:

        def export(plan: Plan) -> ExportedProgram:
            return captured.export(convert(model.module, plan))

        budget = options.max_slowdown
        return widen_within_budget(model, plan, free, options.target, budget, export), []
    if not free:
        return plan, []
    finish = partial(with_corrected_biases, model, options=options)
    plan, stopped_short = widen_to_target(model, plan, free, options, finish)
    return plan, [] if stopped_short else free


def _wide_sites_at(blamed: list[Node], layout: Layout, plan: Plan) -> list[Site]:
    """The int16 results of the blamed ops or, if they have none, their int16 operands."""
    operands = {operand for node in blamed for operand in node.all_input_nodes}
    wide = [site for site in layout.sites if site in plan.wide]
    results = [site for site in wide if not set(blamed).isdisjoint(site.nodes)]
    return results or [site for site in wide if not operands.isdisjoint(site.nodes)]
