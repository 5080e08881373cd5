"""A slice has one key, whether it is made among few slices or among many."""

import json

import polars as pl
import pytest

from pr_metrics.tally import slices


@pytest.mark.parametrize("odd", ["plain", "é ü\x7f\u2028", 'a"b', "a\\b", "a\tb", "", None])
def test_many_keys_are_the_json_of_their_values(odd):
    values = [odd, *map(str, range(2000))]
    keys = slices.encode(("a", "b"), [pl.Series(values), pl.Series(values[::-1])])
    parts = (
        {"slice_by": ["a", "b"], "slice_values": p} for p in zip(values, values[::-1], strict=True)
    )
    assert keys.to_list() == [
        json.dumps(p, separators=(",", ":"), ensure_ascii=False) for p in parts
    ]
