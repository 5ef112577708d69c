"""Runs many samples on all cores: on the reference model, and on IREE once that pays."""

import os
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import islice

import numpy as np

from ..arm.reference import Runner
from ..arm.tools import ToolPool
from ..errors import RunError
from . import iree
from .runnable import Codes

Run = Callable[[Codes], Codes]


def run_many(runner: Runner, rows: Iterator[Codes], count: int, timeout: float) -> Iterator[Codes]:
    """Yields the results in order. `count` is the number of rows, or 0 if that is unknown."""

    def reference(row: Codes) -> Codes:
        return runner.run(*row, timeout=timeout)

    # A run in this process cannot be stopped, so IREE gets no loop.
    graph = iree.Graph(runner) if iree.is_installed() and not runner.has_loop else None
    cores = _cores()
    with ToolPool(cores) as pool:
        run: Run = reference
        done, seconds = 0, 0.0
        while graph and (batch := list(islice(rows, cores))):
            start = time.perf_counter()
            results = list(pool.map(reference, batch))
            done, seconds = done + len(batch), seconds + time.perf_counter() - start
            yield from results
            # With no count, expect as much again: that costs at most twice the better choice.
            seconds_left = seconds * (count - done) / done if count else seconds
            if seconds_left > graph.compile_seconds:
                run = _checked(graph, batch, results) or reference
                break
        pending: deque[Future[Codes]] = deque()
        for row in rows:
            pending.append(pool.submit(run, row))
            if len(pending) > 2 * cores:  # Keeps every core busy, and few samples in memory.
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _checked(graph: iree.Graph, rows: list[Codes], expected: list[Codes]) -> Run | None:
    """IREE's build of the graph, if it repeats the reference model's results."""
    try:
        run = graph.compile()
        for row, results in zip(rows, expected, strict=True):
            if not all(map(np.array_equal, run(row), results)):
                raise RunError("its result differs from the reference model's")
    except RunError as error:
        warnings.warn(f"staying on the reference model, since IREE failed: {error}", stacklevel=1)
        return None
    return run


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
