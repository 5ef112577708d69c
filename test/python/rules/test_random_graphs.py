"""Seeded random graphs keep the promise, and few are refused. `support.campaign` runs more."""

import os
from collections import Counter

import pytest

from support import TARGETS
from support.campaign import RIGHT, batches, judge

COUNT = int(os.environ.get("TOSA_RESCALE_RANDOM_GRAPHS", 120))
MAX_SHARE_REFUSED = 0.05


def assert_campaign(seeds, target, regions):
    outcomes = {}
    for batch in batches(seeds):
        outcomes |= judge(batch, target, regions)
    others = {seed: outcome for seed, outcome in outcomes.items() if outcome != RIGHT}
    assert not {seed: outcome for seed, outcome in others.items() if outcome[0] != "refused"}
    assert len(others) <= MAX_SHARE_REFUSED * len(seeds), Counter(others.values())


@pytest.mark.parametrize("target", TARGETS)
def test_random_graphs(target):
    first = TARGETS.index(target) * COUNT
    assert_campaign(range(first, first + COUNT), target, regions=False)


@pytest.mark.parametrize("target", ["tosa", "ethos-u85"])
def test_random_nested_regions(target):
    first = TARGETS.index(target) * COUNT
    assert_campaign(range(first, first + COUNT // 2), target, regions=True)
