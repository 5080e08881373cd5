"""Passes work from what counting kept: they open no file, and give what the files would give."""

import pickle

import numpy as np
import polars as pl
import pytest
from cases import assert_same_reports, evaluate, findings, row, write
from logs import COLUMNS, day, partition
from sklearn.metrics import average_precision_score

from pr_metrics.plumbing.jobs import LocalRunner
from pr_metrics.sources import batches

TABLES = ("metrics", "summary", "comparison", "gates", "validation", "coverage")


@pytest.fixture
def opened(monkeypatch):
    """The files whose rows are read, once for each time."""
    paths, frames = [], batches._frames

    def noting(sources, wanted, *rest):
        # An example that the last report did not show has only its id read.
        paths.extend(source.path for source in sources if wanted.columns != ("id",))
        return frames(sources, wanted, *rest)

    monkeypatch.setattr(batches, "_frames", noting)
    return paths


def table_of(number):
    table = partition(number).with_columns(
        id=pl.format("id-{}", pl.col("id") * 7919 % 10_007),
        other=(pl.col("score") * 0.9 + pl.col("id") % 3 / 30).cast(pl.Float32),
        customer=pl.format("c{}", pl.col("id") % 50),
        weight=1 + pl.col("id") % 4 / 2,
    )
    return table.with_columns(
        tags=pl.concat_list("g", "h"), a="score", b=1 - pl.col("score"), p="other", q="score"
    )


def deliver(folder, number):
    table, place = table_of(number), f"date={day(number)}/part.parquet"
    write(folder / "wide" / place, table)
    write(folder / "labels" / place, table.select("id", "label").reverse().head(-2))
    both = [
        table.with_columns(model=pl.lit(n), score=c) for n, c in (("x", "score"), ("y", "other"))
    ]
    write(folder / "long" / place, pl.concat(both, how="vertical_relaxed"))


def cases(folder):
    wide = {"path": str(folder / "wide")}
    truth = {"path": str(folder / "labels"), "partitioned_alike": True}
    two = {"models": {"x": {"score": "score"}, "y": {"score": "other"}}, "baseline": "x"}
    bare = {"id": "id", "label": "label", "time": "date"}
    areas = {"metrics": ["average_precision", "roc_auc"]}
    per_class = {"id": "id", "time": "date", "scores": {name: name for name in "abpq"}}
    return {
        "ids": (wide, {"columns": COLUMNS}),
        "curves": (wide | {"truth": truth}, {"columns": bare | {"weight": "weight"}} | two | areas),
        "budget": (wide, {"columns": COLUMNS, "ranks": [7]}),
        "groups": (wide, {"columns": COLUMNS | {"group": "customer"}} | areas),
        "pairing": (
            {"path": str(folder / "long")},
            {"columns": COLUMNS | {"model": "model"}, "baseline": "x"} | areas,
        ),
        "multilabel": (
            wide,
            {"task": "multilabel", "columns": per_class | {"label": "tags"}} | areas,
        ),
    }


def night(folder, case, number, **more):
    dataset, keys = cases(folder)[case]
    keys = {"slices": ["g", "h"], "window": {"days": 3}, "output": folder / "out"} | keys | more
    return evaluate(None, as_of=day(number), datasets={"data": dataset}, **keys)


def from_the_files(folder, case, number, monkeypatch, **more):
    with monkeypatch.context() as patch:
        patch.setattr("pr_metrics.datasets.stages._place_to_keep", lambda *_: None)
        return night(folder, case, number, output=None, **more)


@pytest.mark.parametrize("case", ["ids", "curves", "budget", "groups", "pairing", "multilabel"])
def test_each_file_is_read_once_and_a_new_night_reads_the_new_ones(
    case, tmp_path, opened, monkeypatch
):
    for number in range(4):
        deliver(tmp_path, number)
    night(tmp_path, case, 2)
    assert len(opened) == len(set(opened)) == (6 if case == "curves" else 3)
    opened.clear()
    result = night(tmp_path, case, 3)
    assert len(opened) == (2 if case == "curves" else 1)
    assert all(str(day(3)) in path for path in opened)
    assert_same_reports(result, from_the_files(tmp_path, case, 3, monkeypatch), TABLES)


def test_without_a_cache_each_file_is_read_once_too(tmp_path, opened, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    for number in range(3):
        deliver(tmp_path, number)
    result = night(tmp_path, "groups", 2, output=None)
    assert len(opened) == 3
    assert list((tmp_path / "scratch").iterdir()) == []
    table = pl.concat(map(table_of, range(3)))
    expected = average_precision_score(table["label"], table["score"])
    assert row(result.summary, 1)["average_precision"] == pytest.approx(expected, abs=1e-12)


def test_an_id_that_repeats_one_of_an_earlier_night_is_named(tmp_path):
    for number in range(5):
        deliver(tmp_path, number)
    night(tmp_path, "ids", 2)
    again = pl.concat([table_of(3), table_of(1).tail(1)])
    write(tmp_path / f"wide/date={day(3)}/part.parquet", again)
    keys = {"columns": COLUMNS, "slices": ["g", "h"], "window": {"days": 3}}
    found = findings(tmp_path / "wide", as_of=day(3), output=tmp_path / "out", **keys)
    assert found["check"].to_list() == ["unique"]
    assert again["id"][-1] in found["examples"][0][0]
    # The earlier one has left the window, although it shares a piece with a day that has not.
    assert night(tmp_path, "ids", 4).manifest["status"] == "not_judged"


@pytest.mark.parametrize("harm", ["removed", "cut", "swapped", "other hashes"])
def test_harmed_pieces_change_no_number_and_are_made_anew(harm, tmp_path, opened, monkeypatch):
    for number in range(5):
        deliver(tmp_path, number)
    night(tmp_path, "curves", 2)
    pieces = sorted((tmp_path / "out/cache").rglob("*.rows"))
    contents = [piece.read_bytes() for piece in pieces]
    assert len(pieces) == 3
    for piece, own, other in zip(pieces, contents, [*contents[1:], contents[0]], strict=True):
        piece.write_bytes({"cut": own[:-40], "swapped": other}.get(harm, own))
        if harm == "removed":
            piece.unlink()
    if harm == "other hashes":
        monkeypatch.setattr("pr_metrics.count.kept.hash_in_use", lambda: 1)
    expected = from_the_files(tmp_path, "curves", 3, monkeypatch)
    assert_same_reports(night(tmp_path, "curves", 3), expected, TABLES)
    opened.clear()
    night(tmp_path, "curves", 4)
    assert len(opened) == len(set(opened))


def test_rows_of_a_file_that_was_rewritten_are_removed(tmp_path):
    deliver(tmp_path, 0)
    night(tmp_path, "budget", 0, window=None)
    (before,) = (tmp_path / "out/cache").rglob("*.rows")
    deliver(tmp_path, 0)
    night(tmp_path, "budget", 0, window=None)
    (after,) = (tmp_path / "out/cache").rglob("*.rows")
    assert before != after


def test_a_worker_that_cannot_see_the_cache_still_has_its_counts_cached(tmp_path, monkeypatch):
    for module in ("count.kept", "datasets.counting"):
        monkeypatch.setattr(f"pr_metrics.{module}.is_within_reach", lambda _: False)
    for number in range(4):
        deliver(tmp_path, number)
    night(tmp_path, "curves", 2)
    result = night(tmp_path, "curves", 3)
    assert result.manifest["files_read"] == 1
    assert not list((tmp_path / "out/cache").rglob("*.rows"))
    assert_same_reports(result, from_the_files(tmp_path, "curves", 3, monkeypatch), TABLES)


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr("pr_metrics.passes.sharing.LEAST_SHARE", 1)
    monkeypatch.setattr("pr_metrics.passes.sharing._LEAST_CACHED", 1)
    monkeypatch.setattr("pr_metrics.passes.curves._SAMPLED", 3)
    monkeypatch.setattr("pr_metrics.storage.sorted_rows._MARK_EVERY", 4)


@pytest.mark.parametrize("case", ["curves", "groups", "pairing"])
def test_a_new_night_sorts_only_the_new_day(case, as_if_large, tmp_path, monkeypatch):
    def next_night(number):
        deliver(tmp_path, number)
        result = night(tmp_path, case, number, window=None)
        fresh = from_the_files(tmp_path, case, number, monkeypatch, window=None)
        assert_same_reports(result, fresh, TABLES)
        return {file: file.stat().st_mtime_ns for file in (tmp_path / "out").rglob("*.rows.*")}

    before, after = next_night(0), next_night(1)
    assert before and before.items() < after.items()
    for file in after:
        content = bytearray(file.read_bytes())
        content[300] ^= 1
        file.write_bytes(content)
    next_night(2)


@pytest.mark.parametrize("case", ["curves", "groups", "pairing", "multilabel"])
@pytest.mark.parametrize("workers", [2, 5])
def test_passes_shared_out_among_workers_give_the_same(
    case, workers, as_if_large, tmp_path, monkeypatch
):
    for number in range(3):
        deliver(tmp_path, number)
    whole, names, run = night(tmp_path, case, 2, output=None), [], LocalRunner.map

    def noting(self, jobs):
        names.extend(job.name for job in jobs)
        return ((job, pickle.loads(pickle.dumps(found))) for job, found in run(self, jobs))

    monkeypatch.setattr(LocalRunner, "processes", lambda _: workers)
    monkeypatch.setattr(LocalRunner, "map", noting)
    assert_same_reports(night(tmp_path, case, 2), whole, TABLES)
    assert f"sort the scores of data {workers}/{workers}" in names
    assert f"check id of data {workers}/{workers}" in names
    assert not list((tmp_path / "out/cache").rglob("?" * 24 + "." + "?" * 16))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("memory_mb", [512, 0.004])
def test_labels_are_found_whatever_their_hashes_share(seed, memory_mb, tmp_path, monkeypatch):
    """With few hashes, most ids share theirs with others. A join in polars is the reference."""
    from pr_metrics.rows import id_table

    mixed = id_table._mixed
    monkeypatch.setattr(id_table, "_mixed", lambda ids: mixed(ids) >> 58 << 58)
    rng = np.random.default_rng(seed)
    ids = pl.Series("id", rng.permutation(600)).cast(pl.String)
    ids = ids if seed % 2 else ids.replace({f"{n}": f"id-{n}" for n in range(0, 600, 2)})
    scores = pl.DataFrame({"id": ids[:400], "score": rng.random(400)})
    given = pl.Series([day(int(n)) for n in rng.integers(0, 6, 1500)])
    labels = pl.DataFrame(
        {"id": ids.gather(rng.integers(50, 600, 1500)), "label": rng.integers(0, 2, 1500)}
    ).with_columns(given=given)
    labels = labels.unique(["id", "given"], maintain_order=True)
    for number, piece in enumerate(labels.iter_slices(300)):
        write(tmp_path / f"labels/{number}.{'csv' if number % 2 else 'parquet'}", piece)
    truth = {"path": str(tmp_path / "labels/*"), "time": "given"}
    result = evaluate(
        None,
        datasets={"data": {"path": write(tmp_path / "p.parquet", scores), "truth": truth}},
        as_of=day(3),
        columns={"id": "id", "label": "label", "score": "score"},
        metrics=["average_precision"],
        limits={"memory_mb": memory_mb},
    )
    last = labels.filter(pl.col("given") <= day(3)).sort("given").unique("id", keep="last")
    both = scores.join(last, on="id")
    found = row(result.summary, 1)
    assert (result.manifest["rows"], found["support"]) == (both.height, both["label"].sum())
    expected = average_precision_score(both["label"], both["score"])
    assert found["average_precision"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("many", [2, 1000])
def test_workers_name_repeated_ids_however_many_there_are(
    many, tmp_path, three_workers, monkeypatch
):
    monkeypatch.setattr("pr_metrics.passes.unique._MANY", many)
    write(tmp_path / "p/a.parquet", first := table_of(0))
    write(tmp_path / "p/b.parquet", pl.concat([table_of(1), first.head(7)]))
    found = findings(tmp_path / "p", columns={"id": "id", "label": "label", "score": "score"})
    assert found.select("file", "check", "failures").rows() == [
        (str(tmp_path / "p/b.parquet"), "unique", 7)
    ]
    assert all("a.parquet" in example for example in found["examples"][0])
    assert "check id of data 3/3" in three_workers and "check id of data 1/1" not in three_workers
