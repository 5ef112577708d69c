"""Seeded random graphs keep the promise, and few are refused. `support.campaign` runs more."""

import os
from collections import Counter

import pytest

from support import TARGETS
from support.campaign import RIGHT, batches, judge

COUNT = int(os.environ.get("TOSA_RESCALE_RANDOM_GRAPHS", 120))


@pytest.mark.parametrize(
    ("kind", "target", "count", "share_refused"),
    [
        *(("ops", target, COUNT, 0.08) for target in TARGETS),
        ("regions", "tosa", COUNT // 2, 0.1),
        ("regions", "ethos-u85", COUNT // 2, 0.1),
        # Each has dozens of ops, and values twelve decades apart that meet with no quantize.
        ("extreme-regions", "tosa", COUNT // 4, 0.5),
    ],
)
def test_random_graphs(kind, target, count, share_refused):
    first, outcomes = TARGETS.index(target) * count, {}
    for batch in batches(range(first, first + count)):
        outcomes |= judge(batch, target, kind)
    others = {seed: outcome for seed, outcome in outcomes.items() if outcome != RIGHT}
    assert not {seed: outcome for seed, outcome in others.items() if outcome[0] != "refused"}
    assert len(others) <= share_refused * count, Counter(others.values())
