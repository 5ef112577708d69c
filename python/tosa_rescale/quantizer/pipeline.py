"""The stages, in order: prepare, calibrate, improve, plan and convert."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from torch.export import ExportedProgram
from torch.fx import Node

from ..native import TARGETS
from ..pytorch.capture import Captured
from .calibrate import Observations, calibrate
from .compilability import blamed_nodes, check_draft, refusal_error, refusals, stretches_at
from .convert import convert
from .improve import improve
from .model import Model
from .options import Options
from .overrides import check_names, names_in, pinned_widths
from .placement import Site
from .plan import Plan
from .prepare import prepare, run_float_model
from .ranges import Layout, lay_out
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
    check_names("overrides", options.overrides, names | names_in(module))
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
    splits: set[Node],
    options: Options,
    progress: Progress,
) -> Result:
    """Where the compiler cannot keep its bounds, quantizes inside the stretch, or else narrows."""
    while True:
        layout = lay_out(model.module, model.state, observations, splits)
        check_finite(model, layout.sites, observations, layout.masks)
        progress.set_description("improving")
        improved = improve(model, layout, observations)
        pinned = pinned_widths(model.module, layout.sites, options.overrides)
        while True:
            progress.set_description("choosing widths")
            widths = {site: pinned.get(site, options.activations) for site in layout.sites}
            free = [site for site, width in widths.items() if width == "auto"]
            plan = improved.widened(site for site, width in widths.items() if width == "int16")
            if free:
                target = TARGETS[options.target]
                plan = widen_to_target(model, plan, free, target, options.target_sqnr)
            program = captured.export(convert(model.module, plan))
            if not (refused := refusals(program, options.target)):
                return Result(program, *judge(model, plan, free, options))
            blamed = blamed_nodes(model.module, refused)
            if more := stretches_at(blamed, layout.stretches.inner):
                splits = splits | more
                break
            if not (narrowed := _wide_sites_at(blamed, layout, plan)):
                raise refusal_error(model.module, refused, options.target)
            pinned |= dict.fromkeys(narrowed, "int8")


def _wide_sites_at(blamed: list[Node], layout: Layout, plan: Plan) -> list[Site]:
    """The int16 results of the blamed ops or, if they have none, their int16 operands."""
    operands = {operand for node in blamed for operand in node.all_input_nodes}
    wide = [site for site in layout.sites if site in plan.wide]
    results = [site for site in wide if not set(blamed).isdisjoint(site.nodes)]
    return results or [site for site in wide if not operands.isdisjoint(site.nodes)]
