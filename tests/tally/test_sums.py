"""However rows are added up, the sums are those of a plain group-by."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pr_metrics.tally import sums

KEYS = ["model", "slice", "truth", "reached"]


@pytest.mark.parametrize("slices", [1, 7, 5000])
@pytest.mark.parametrize("has_null", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_sums_are_those_of_a_group_by(slices, has_null, seed, monkeypatch):
    monkeypatch.setattr(sums, "_FEW_ROWS", 0)
    monkeypatch.setattr(sums, "CHUNK", 300)
    random = np.random.default_rng(seed)
    names = [f"slice {seed} {number}" for number in random.integers(0, slices, 1000)]
    table = pl.DataFrame(
        {
            "model": pl.Series(["m"] * 1000, dtype=pl.Categorical),
            "slice": pl.Series([None if has_null else names[0], *names[1:]], dtype=pl.Categorical),
            "truth": random.random(1000) < 0.3,
            "reached": random.choice([-np.inf, -0.0, 0.0, 0.3, 0.1 + 0.2, np.inf], 1000),
            # Beyond 2 ** 53 a float would round, and a count of 0 must keep its row.
            "rows": random.choice([0, 1, 2**53 + 1], 1000),
            "weight": random.random(1000),
        }
    )
    expected = table.group_by(KEYS).sum()
    assert_frame_equal(sums.summed(table, KEYS), expected, check_row_order=False)
