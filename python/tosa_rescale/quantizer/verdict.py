"""Says how good a quantization is and, if it is not good, which tensor is to blame."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Node

from ..errors import Diagnostic, InputError
from ..pytorch.accuracy import Accuracy
from ..pytorch.graphs import argument_of, op_of, placeholders_of
from ..pytorch.origins import describe, origin_of
from .model import Model
from .ops import aten
from .options import Options
from .placement import Site
from .plan import Plan
from .sensitivity import backward_passes, harm_of, in_float
from .simulation import accuracy_of, noise_of
from .weights import by_channel

# Channels that vary this many times less than a tensor's peak have under 8 of int16's bits.
_DROWNED_RATIO = 256.0
# How many frames before the worst one are searched for its cause, through the state.
_FRAMES_BEHIND = 15


@dataclass(frozen=True)
class Summary:
    """`sqnr` is that of the worst part of the worst calibration sample, which `worst` names."""

    sqnr: float
    int8_tensors: int
    int16_tensors: int
    worst: str = ""

    def __str__(self) -> str:
        total = self.int8_tensors + self.int16_tensors
        return (
            f"quantized: at least {self.sqnr:.1f} dB SQNR on the calibration data,"
            f" with {self.int16_tensors} of {total} tensors in int16"
        )


def judge(
    model: Model, plan: Plan, free: Sequence[Site], options: Options
) -> tuple[Summary, list[str]]:
    """The summary, and a warning if the target is missed. Raises if "auto" has ruined the model.

    `free` has the sites that the search could have widened, had that helped.
    """
    noise = noise_of(model, plan, model.recordings)
    accuracy = accuracy_of(model, noise)
    worst = f"output {accuracy.output}{accuracy.part} on {model.labels[accuracy.sample]}"
    summary = Summary(accuracy.sqnr, len(plan.choices) - len(plan.wide), len(plan.wide), worst)
    is_ruined = options.activations == "auto" and accuracy.sqnr < options.min_sqnr
    if accuracy.sqnr >= options.target_sqnr and not is_ruined:
        return summary, []
    plan = plan.widened(free)
    limit = _limiting_tensor(model, plan, accuracy, noise[accuracy.sample])
    node = limit.sources[0] if isinstance(limit, Site) else limit
    is_drowned = limit in plan.wide and _is_drowned_input(model, node)
    is_ruined |= is_drowned and options.activations == "auto"
    aim = "min_sqnr" if accuracy.sqnr < options.min_sqnr and is_ruined else "target_sqnr"
    message = (
        f"the quantized model reaches only {accuracy.sqnr:.1f} dB SQNR, at {worst}, below the"
        f" {aim} of {getattr(options, aim):g} dB: {_advice(limit, plan, options, is_drowned)}"
    )
    if is_ruined:
        message += f"; or lower {aim} to accept it"
        origin = origin_of(node)
        raise InputError(message, [Diagnostic(message, origin.name, origin.place, "accuracy")])
    return summary, [message]


def _limiting_tensor(model: Model, plan: Plan, accuracy: Accuracy, noise: Tensor) -> Site | Node:
    """The site, or the layer whose weights, add the most noise to the worst part."""
    owners: dict[Node, Site | Node] = {argument_of(layer, 1): layer for layer in plan.weights}
    owners |= {node: site for site in plan.choices for node in site.rounded}

    def error_of(node: Node, value: Tensor) -> Tensor:
        if isinstance(owner := owners[node], Site):
            return plan.quantization_of(owner).round(value) - value
        return plan.weights[owner].values - value

    [recording] = (clip for clip in model.recordings if accuracy.sample in clip)
    clip = range(max(recording[0], accuracy.sample - _FRAMES_BEHIND), accuracy.sample + 1)
    emphasis = (noise == noise.max()).float()
    passes = backward_passes(model, in_float(plan.constants), [clip], owners, emphasis, fewest=4)
    harm = harm_of(passes, owners, error_of)
    return max(harm, key=harm.__getitem__)


def _is_drowned_input(model: Model, node: Node) -> bool:
    """Whether the node is an input with columns that one scale cannot serve."""
    if node not in (inputs := placeholders_of(model.module)):
        return False
    values = torch.stack([frame[inputs.index(node)] for frame in model.frames]).nan_to_num(0, 0, 0)
    columns = [by_channel(values, axis) for axis in range(1, values.dim())]
    spreads = torch.cat([torch.zeros(0), *(x.std(1) for x in columns if x.shape[1] > 1)])
    return bool(((spreads > 0) & (spreads * _DROWNED_RATIO < values.abs().max())).any())


def _advice(limit: Site | Node, plan: Plan, options: Options, is_drowned: bool) -> str:
    if not isinstance(limit, Site):
        if plan.weights[limit].limit < torch.iinfo(torch.int8).max:
            cure = f"give {origin_of(limit).name!r} int8 weights"
        else:
            cure = "scale that layer's inputs to like sizes, or train with quantization"
        return f"the limit is the rounding of the weights of {describe(limit)}; {cure}"
    node = limit.sources[0]
    if limit not in plan.wide:
        cure = f"widen it with overrides={{{origin_of(node).name!r}: 'int16'}}"
        if options.activations != "auto":
            cure += " or activations='auto'"
        elif options.max_slowdown is not None:
            cure += " or a higher max_slowdown"
        elif options.given_sqnr is None:
            cure += f", or pass target_sqnr={options.target_sqnr:g} to reach that at any cost"
        return f"the limit is {describe(node)}, in int8; {cure}"
    if is_drowned:
        cure = "its columns differ too much in size: standardize them before the model"
    elif any(op_of(x) is aten.cat for x in limit.sources):
        cure = "it joins tensors of very different size: keep them apart, or scale them alike"
    else:
        cure = "its values differ too much in size: scale them alike, or compute it on the host"
    return f"the limit is {describe(node)}, even in int16; {cure}"
