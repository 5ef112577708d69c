"""Measures a choice of widths against the float model, by simulating it in PyTorch."""

import math
from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from .execute import EndlessLoopError, Visit, execute
from .graphs import is_float, only_user, results_of
from .ops import LOOKUPS, op_of
from .placement import Site
from .ranges import Quantization, Width
from .samples import FlatInputs

Choices = dict[Site, dict[Width, Quantization]]

_BACKWARD_PASSES = 32


def _measured_nodes(module: GraphModule) -> list[Node]:
    """The float outputs. An integer one, such as an argmax, stands for the floats behind it."""
    found: dict[Node, None] = {}
    pending = [result for result in results_of(module) if isinstance(result, Node)]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += [] if is_float(node) else node.all_input_nodes
    return [node for node in found if is_float(node) and node.op != "get_attr"]


def _rounded_at(source: Node) -> Node:
    """Rounding the rows that are looked up gives the same as rounding a whole table, far sooner."""
    user = only_user(source)
    return user if source.op == "get_attr" and user and op_of(user) in LOOKUPS else source


class Simulator:
    """Build it before the weights are rounded: it keeps the float model's outputs."""

    def __init__(
        self,
        module: GraphModule,
        samples: list[FlatInputs],
        choices: Choices,
        on_run: Callable[[], object],
    ) -> None:
        self._module, self._samples, self._choices = module, samples, choices
        self._on_run = on_run
        self._site_of = {_rounded_at(node): site for site in choices for node in site.sources}
        self._measured = _measured_nodes(module)
        self.rows = range(len(samples))
        self._expected = [self._run(inputs, lambda _, value: value) for inputs in samples]

    def _run(self, inputs: FlatInputs, visit: Visit) -> list[Tensor]:
        outputs = dict.fromkeys(self._measured, torch.empty(0))

        def record(node: Node, value: Tensor) -> Tensor:
            value = visit(node, value)
            if node in outputs:
                outputs[node] = value
            return value

        execute(self._module, inputs, record)
        self._on_run()
        return list(outputs.values())

    def _power(self, rows: Sequence[int]) -> list[float]:
        columns = zip(*(self._expected[row] for row in rows), strict=True)
        return [sum(_energy(expected) for expected in column) for column in columns]

    def sqnr(self, wide: Collection[Site], rows: Sequence[int]) -> float:
        """In dB, of the worst output, over the given samples, with the `wide` sites in int16."""

        def quantize(node: Node, value: Tensor) -> Tensor:
            if (site := self._site_of.get(node)) is None:
                return value
            return self._choices[site]["int16" if site in wide else "int8"].round(value)

        noise = [0.0] * len(self._measured)
        for row in rows:
            try:
                outputs = self._run(self._samples[row], quantize)
            except EndlessLoopError:
                return -math.inf
            for index, (output, expected) in enumerate(
                zip(outputs, self._expected[row], strict=True)
            ):
                noise[index] += _energy(output.nan_to_num() - expected)
        pairs = zip(self._power(rows), noise, strict=True)
        return min((10 * math.log10(s / n) for s, n in pairs if s and n), default=math.inf)

    def harm(self, rows: Sequence[int]) -> dict[Site, float]:
        """The output noise that each site adds in int8, to first order, in arbitrary units.

        For a random vector of signs v, the mean of (v·Je)² is |Je|², where e is a site's error and
        J the outputs' derivative by it. So one backward pass samples every site at once.
        """
        harm = dict.fromkeys(self._choices, 0.0)
        weights = [power**-0.5 if power else 0.0 for power in self._power(rows)]
        generator = torch.Generator().manual_seed(0)
        for row in rows:
            with torch.enable_grad():
                dials = torch.zeros(len(harm), requires_grad=True)
                outputs = self._run_with_dials(self._samples[row], dials)
                flat = torch.cat([w * x.flatten() for w, x in zip(weights, outputs, strict=True)])
            for _ in range(math.ceil(_BACKWARD_PASSES / len(rows)) if flat.requires_grad else 0):
                signs = torch.randint(2, flat.shape, generator=generator) * 2.0 - 1
                [slopes] = torch.autograd.grad(flat, dials, signs, retain_graph=True)
                for site, slope in zip(harm, slopes.nan_to_num(math.inf).tolist(), strict=True):
                    harm[site] += slope**2
        return harm

    def _run_with_dials(self, inputs: FlatInputs, dials: Tensor) -> list[Tensor]:
        """Adds each site's int8 error times its dial. They are all zero, but have a derivative."""
        dial_of: dict[Site, Tensor] = dict(zip(self._choices, dials, strict=True))

        def perturb(node: Node, value: Tensor) -> Tensor:
            if (site := self._site_of.get(node)) is None:
                return value
            narrow, wide = (choice.round(value.detach()) for choice in self._choices[site].values())
            return value + dial_of[site] * (narrow - wide)

        return self._run(inputs, perturb)


def _energy(value: Tensor) -> float:
    return float(value.double().nan_to_num(0, 0, 0).square().sum())
