"""A loop is compiled only when that pays, and its machine code then serves without numba."""

import subprocess
import sys

import numpy as np
import pytest

from pr_metrics.plumbing import loops, sorting


def scaled_sum(values, factor, weights, into):
    for at in range(len(values)):
        into[0] += values[at, 1] * factor * (1 if weights is None else weights[at])
    return len(values)


def run(rows, weights=None):
    into, values = np.zeros(1), np.arange(3.0 * rows).reshape(rows, 3)[:, :2]
    assert loops.Loop(scaled_sum, microseconds=1000)(values, 0.5, weights, into) == rows
    assert into[0] == (values[:, 1] * (1 if weights is None else weights)).sum() / 2


def test_much_work_compiles_once_and_damaged_code_is_made_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    compiled, compile_ = [], loops._compile
    monkeypatch.setattr(loops, "_compile", lambda *a: compiled.append(a) or compile_(*a))
    run(100)
    assert not compiled and not list(tmp_path.iterdir())
    run(2000)
    run(2000)
    assert len(compiled) == 1
    (file,) = tmp_path.glob("pr-metrics/loops/*")
    file.write_bytes(file.read_bytes()[:-9])
    run(2000)
    assert len(compiled) == 2


def test_a_cache_folder_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    run(2000, np.arange(2000))


def test_a_small_table_imports_no_compiler():
    program = """
import sys, polars, pr_metrics
rows = polars.DataFrame({"label": [0, 1] * 100, "score": [n / 200 for n in range(200)]})
pr_metrics.evaluate({"task": "binary", "datasets": {"d": rows}, "metrics": ["roc_auc"],
                     "columns": {"label": "label", "score": "score"}})
assert not {"numba", "llvmlite"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("kind", ["any", "tied", "clustered", "none"])
def test_the_sort_agrees_with_numpy(kind, both_ways):
    random = np.random.default_rng(0)
    keys = {
        "any": random.integers(-(2**63), 2**63 - 1, 20_000),
        "tied": random.integers(-3, 3, 20_000),
        "clustered": (1 << random.integers(0, 62, 20_000)) + random.integers(0, 99, 20_000),
        "none": np.zeros(0, np.int64),
    }[kind]
    ordered, order = sorting.in_order(keys)
    assert order.tolist() == np.argsort(keys, kind="stable").tolist()
    assert ordered.tolist() == sorted(keys)


def test_keys_of_scores_keep_their_order():
    scores = np.array([-np.inf, -1e30, -0.1, -0.0, 0.0, 5e-324, 0.1, np.nextafter(0.1, 1), 1e30])
    keys = sorting.key_of_scores(scores)
    assert (keys[:, None] < keys).tolist() == (scores[:, None] < scores).tolist()


@pytest.mark.parametrize("first", [[0.3] * 5000, [-1e30, 1e30], [np.nan], []])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_steps_are_counted_as_numpy_searches(kind, first, both_ways):
    steps = np.sort([*np.arange(101).astype(kind) / 100, 0.5, 1e-9, 2e-9, -7, 1e20, np.inf])
    near = [np.nextafter(steps.astype(kind), kind(side)) for side in (-np.inf, np.inf)]
    values = np.concatenate([first, np.random.default_rng(0).random(5000), steps, *near, [np.nan]])
    found = sorting.steps_reached(values.astype(kind), steps)
    assert found.tolist() == np.searchsorted(steps, values.astype(kind), "right").tolist()
