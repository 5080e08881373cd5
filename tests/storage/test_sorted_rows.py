"""Rows come back by range of their key, each once, from memory and from disk."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from pr_metrics.errors import DamagedError
from pr_metrics.storage import sorted_rows
from pr_metrics.storage.blocks import FRAME
from pr_metrics.storage.shelf import Shelf, Spill
from pr_metrics.storage.sorted_rows import KEY, SortedRun, like_ranges, stretches


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    for name, size in {"_STRETCH_ROWS": 64, "_MARK_EVERY": 8, "_BLOCK_BYTES": (900, 900)}.items():
        monkeypatch.setattr(sorted_rows, name, size)


def batch(keys, first):
    numbers = np.arange(len(keys)) + first
    texts = pl.DataFrame({"text": [f"row {number}" for number in numbers]})
    return {KEY: keys, "pair": np.column_stack([numbers, -numbers]), FRAME: texts}


@pytest.mark.parametrize("most_runs", [4, 512])
@pytest.mark.parametrize("memory_mb", [0, 0.02, 10])
@pytest.mark.parametrize("reach", [3, 2**63 - 1])
def test_every_row_comes_once_and_equal_keys_together(reach, memory_mb, most_runs, monkeypatch):
    monkeypatch.setattr(sorted_rows, "_MOST_RUNS", most_runs)
    random, shelf = np.random.default_rng(0), Shelf(memory_mb)
    given = random.integers(-reach, reach, 3000)
    edges = [0, *np.unique(random.integers(1, 3000, 20)), 3000]
    runs = [shelf.put(SortedRun.of(batch(given[a:b], a))) for a, b in pairwise(edges)]
    ranges = like_ranges(np.concatenate([run.marks for run in runs]), 3)
    found = [rows for within in ranges for rows in stretches(runs, within)]
    assert len(found) > len(ranges) == 3
    assert all(a[KEY].max() < b[KEY].min() for a, b in pairwise(found))
    rows = sorted_rows.joined(found)
    numbers = rows["pair"][:, 0]
    assert sorted(numbers) == list(range(3000))
    assert rows[KEY].tolist() == given[numbers].tolist()
    assert rows[FRAME]["text"].to_list() == [f"row {number}" for number in numbers]


@pytest.mark.parametrize("most_runs", [4, 512])
def test_a_crowded_key_fills_stretches_of_its_own(most_runs, monkeypatch):
    monkeypatch.setattr(sorted_rows, "_MOST_RUNS", most_runs)
    given, shelf = np.random.default_rng(0).integers(-500, 500, (6, 500)).clip(0, 300), Shelf(0)
    runs = [shelf.put(SortedRun.of({KEY: keys})) for keys in given]
    split = sorted_rows.crowded_keys(runs, (None, None))
    assert split == {0, 300}
    found = [rows[KEY] for rows in stretches(runs, split=split)]
    assert max(map(len, found)) < 250
    assert all(len(set(keys)) == 1 or not split & set(keys) for keys in found)
    assert np.concatenate([*map(np.sort, found)]).tolist() == sorted(given.ravel())


def test_each_block_is_read_once_however_many_runs_there_are(monkeypatch):
    random, shelf, reads = np.random.default_rng(0), Shelf(0), []
    runs = [shelf.put(SortedRun.of({KEY: random.integers(0, 2**40, 500)})) for _ in range(100)]
    read = Spill.read
    monkeypatch.setattr(Spill, "read", lambda *a: reads.append(a[2]) or read(*a))
    assert sum(len(rows[KEY]) for rows in stretches(runs)) == 50_000
    assert sum(reads) == 50_000 * 8


def test_a_changed_block_is_noticed(tmp_path):
    with open(path := tmp_path / "run", "wb") as file:
        run = SortedRun.of({KEY: np.arange(500)}).written(file, str(path))
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    with pytest.raises(DamagedError):
        list(run.read())
