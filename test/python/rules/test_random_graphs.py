"""Seeded random graphs keep the promise, and few are refused. `support.campaign` runs more."""

from collections import Counter

import pytest

from support import TARGETS
from support.campaign import RIGHT, batches, judge

COUNT = 120


# The seeds are fixed, so each share is today's, and one more refusal fails.
@pytest.mark.parametrize(
    ("kind", "target", "count", "share_refused"),
    [
        ("ops", "tosa", COUNT, 1 / 120),
        ("ops", "ethos-u55", COUNT, 5 / 120),
        ("ops", "ethos-u85", COUNT, 6 / 120),
        ("layouts", "ethos-u55", COUNT // 2, 0),
        ("layouts", "ethos-u85", COUNT // 2, 0),
        ("modules", "ethos-u55", COUNT // 10, 0),
        ("modules", "ethos-u85", COUNT // 10, 0),
        ("regions", "tosa", COUNT // 2, 1 / 60),
        ("regions", "ethos-u85", COUNT // 2, 2 / 60),
        # Each has dozens of ops, and values twelve decades apart that meet with no quantize.
        ("extreme-regions", "tosa", COUNT // 4, 7 / 30),
    ],
)
def test_random_graphs(kind, target, count, share_refused):
    first, outcomes = TARGETS.index(target) * count, {}
    for batch in batches(range(first, first + count)):
        outcomes |= judge(batch, target, kind)
    others = {seed: outcome for seed, outcome in outcomes.items() if outcome != RIGHT}
    assert not {seed: outcome for seed, outcome in others.items() if outcome[0] != "refused"}
    assert len(others) <= round(share_refused * count), Counter(others.values())
