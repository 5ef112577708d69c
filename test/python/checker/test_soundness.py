"""What the checker proves holds on the reference model."""

import os

import numpy as np
import pytest

import tosa_rescale
from support.integer_graph import proven_bounds

from .random_ops import draw_input, proven_graph

GRAPHS = int(os.environ.get("CHECKER_GRAPHS", "40"))


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_no_computed_value_leaves_its_interval(seed):
    rng = np.random.default_rng(seed)
    block, values = proven_graph(rng)
    assert len(values) >= 10, "the checker refused most of the ops"
    text = block.module(values)
    bounds = list(proven_bounds(text, values))
    for _ in range(4):
        inputs = [draw_input(rng, argument) for argument in block.arguments]
        outputs = tosa_rescale.run_tosa(text.encode(), *inputs)
        for value, (low, high), codes in zip(values, bounds, outputs, strict=True):
            assert np.all((low <= codes) & (codes <= high)), f"{value.name} in\n{text}"
