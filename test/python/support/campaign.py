"""Checks many random graphs or PyTorch modules, and counts the outcomes by cause.

For an Ethos-U target each also goes through Vela and the simulator, on one of its accelerators.

PYTHONPATH=test/python python -m support.campaign 2000 --kind layouts --target ethos-u55
"""

import argparse
import re
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np

from tosa_rescale.errors import CompileError, Error

from .execution import TARGETS, check
from .graph import Graph
from .npu import NpuMismatch
from .random_graphs import RandomGraph
from .random_layouts import RandomLayout

RIGHT = ("right", "")
# Independent graphs share a compile and a run, since starting Arm's tools costs the most.
BATCH = 12
# What each kind of graph holds, and how many decades its scales reach to either side.
KINDS = {
    "ops": (RandomGraph, RandomGraph.add_ops, 6),
    "layouts": (RandomLayout, RandomLayout.add_layouts, 0.5),
    "regions": (RandomGraph, RandomGraph.add_regions, 0.5),
    "extreme-regions": (RandomGraph, RandomGraph.add_regions, 6),
}


def build(seeds, target, kind):
    graph = Graph()
    generator, add, reach = KINDS[kind]
    with np.errstate(all="ignore"):
        for seed in seeds:
            add(generator(graph, seed, target, reach))
    return graph


def _check(seeds, target, kind):
    if kind == "modules":
        from .random_modules import check_module  # Only this kind needs torch.

        check_module(*seeds, target)
    else:
        check(build(seeds, target, kind), targets=[target])


def judge(seeds, target, kind):
    """The (verdict, cause) of each seed. A batch that is not right is halved until one is left."""
    if kind == "modules" and len(seeds) > 1:
        return {seed: judge([seed], target, kind)[seed] for seed in seeds}
    try:
        _check(seeds, target, kind)
    except (AssertionError, Error) as error:
        if len(seeds) == 1:
            return {seeds[0]: _outcome(error)}
        half = len(seeds) // 2
        outcomes = judge(seeds[:half], target, kind) | judge(seeds[half:], target, kind)
        if set(outcomes.values()) == {RIGHT}:
            outcomes[seeds[0]] = (_outcome(error)[0], f"only with the next {len(seeds) - 1} seeds")
        return outcomes
    return dict.fromkeys(seeds, RIGHT)


def batches(seeds):
    return [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]


def _outcome(error):
    if isinstance(error, AssertionError):
        return "wrong value", "on the NPU" if isinstance(error, NpuMismatch) else ""
    message = str(error).partition("error: ")[2] or str(error)
    cause = re.sub(r"^'\S+' |(?<=promise here):.*|;.*", "", message.splitlines()[0])
    cause = re.sub(r"-?\b\d[\d.,e+-]*", "N", cause)
    if "unpredictable" in cause:
        return "unpredictable", ""
    # MLIR's verifier and the checker say "op ...": then the compiler built something invalid.
    refused = isinstance(error, CompileError) and not cause.startswith(("op ", "cannot serialize"))
    return "refused" if refused else "failed", cause


class _Worker:
    """Judges in a child process, so that a crash is counted and not fatal."""

    def __init__(self):
        self.pool = ProcessPoolExecutor(1)

    def judge(self, seeds, *rest):
        try:
            return self.pool.submit(judge, seeds, *rest).result()
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1)
            if len(seeds) == 1:
                return {seeds[0]: ("crash", "")}
            return {seed: self.judge([seed], *rest)[seed] for seed in seeds}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int, help="graphs, shared among the targets")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kind", choices=[*KINDS, "modules"], default="ops")
    parser.add_argument("--target", choices=TARGETS, help="only this one")
    options = parser.parse_args()
    targets = [
        target for target in TARGETS if "regions" not in options.kind or target != "ethos-u55"
    ]
    targets = [options.target] if options.target else targets
    seeds = range(options.first_seed, options.first_seed + options.count)
    worker, found = _Worker(), defaultdict(list)
    for index, batch in enumerate(batches(seeds)):
        target = targets[index % len(targets)]
        for seed, outcome in worker.judge(batch, target, options.kind).items():
            found[outcome].append(f"{seed}:{target}")
            if outcome != RIGHT:
                print(f"seed {seed} on {target}:", *outcome, flush=True)
    for (verdict, cause), cases in sorted(found.items(), key=lambda item: -len(item[1])):
        print(f"{len(cases):6} {verdict} {cause} (such as {', '.join(cases[:3])})")
    return any(verdict not in ("right", "refused") for verdict, _ in found)


if __name__ == "__main__":
    raise SystemExit(main())
