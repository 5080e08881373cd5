"""On a cluster each query or image is counted by one worker, wherever its rows lie."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
import pytrec_eval
from box_cases import as_tables, detect, detect_files, pycocotools, random_coco, their_means
from cases import assert_same_reports, evaluate, findings, row, write

import pr_metrics
from pr_metrics.datasets import dealing
from pr_metrics.errors import DamagedError
from pr_metrics.sources import batches

TABLES = ("metrics", "summary", "coverage")
QUERIES = 150


def deliver(folder, is_scattered=False, spoil=lambda run: run):
    """Some queries have no judgments, some no results, and many scores tie."""
    random, size = np.random.default_rng(0), QUERIES * 8
    run = pl.DataFrame(
        {
            "query": np.repeat(np.arange(QUERIES), 8),
            "item": np.tile(np.arange(8), QUERIES),
            "score": random.integers(0, 6, size) / 10,
        }
    )
    judged = run.select(pl.col("query") + 10, "item", grade=random.integers(0, 3, size))
    judged = judged.with_columns(market=pl.col("query") % 3)
    write(folder / "judged.parquet", judged)
    run = spoil(run.sample(fraction=1, shuffle=True, seed=0) if is_scattered else run)
    for number, piece in enumerate(run.iter_slices(203)):
        write(folder / f"run/{number}.{'csv' if number % 2 else 'parquet'}", piece)
    return run, judged


def settings(folder):
    return {
        "task": "retrieval",
        "datasets": {
            "data": {"path": str(folder / "run/*"), "truth": str(folder / "judged.parquet")}
        },
        "columns": {"query": "query", "item": "item", "score": "score", "label": "grade"},
        "slices": ["market"],
        "metrics": ["average_precision"],
    }


@pytest.fixture
def decoded(monkeypatch):
    """Counts the rows that are decoded from each file, with all their columns."""
    counts, read = Counter(), batches._read_one

    def counting(source, wanted, *rest):
        for frame in read(source, wanted, *rest):
            counts[source.path] += frame.height * (len(wanted.columns) > 2)
            yield frame

    monkeypatch.setattr(batches, "_read_one", counting)
    return counts


def by_query(table, column):
    return {
        str(query): {str(item): value for item, value in own["item", column].rows()}
        for (query,), own in table.group_by("query")
    }


@pytest.mark.parametrize("is_scattered", [False, True])
def test_workers_give_the_numbers_of_trec_eval(tmp_path, request, decoded, is_scattered):
    run, judged = deliver(tmp_path, is_scattered)
    alone = evaluate(None, **settings(tmp_path))
    jobs = request.getfixturevalue("three_workers")
    decoded.clear()
    result = evaluate(None, output=tmp_path / "out", **settings(tmp_path))
    assert "count data 3/3" in jobs and "count data 1/1" not in jobs
    assert decoded.total() == run.height + judged.height
    evaluator = pytrec_eval.RelevanceEvaluator(by_query(judged, "grade"), {"map"})
    expected = sum(own["map"] for own in evaluator.evaluate(by_query(run, "score")).values())
    found = result.summary.filter(slice="overall", average="macro")["average_precision"]
    assert found.item() == pytest.approx(expected / QUERIES, abs=1e-12)
    assert_same_reports(result, alone, TABLES)
    counts = [one.validation["message", "failures"].rows() for one in (result, alone)]
    assert counts[0] == counts[1]
    assert result.results["query"].n_unique() == 100
    assert set(result.results["query"]) == set(alone.results["query"])
    assert evaluate(None, output=tmp_path / "out", **settings(tmp_path)).manifest["files_read"] == 0


@pytest.mark.parametrize(
    "spoil",
    [
        lambda run: pl.concat([run, run.head(1)]),
        lambda run: run.with_columns(run["query"].scatter(700, None)),
    ],
    ids=["repeated", "null"],
)
def test_faults_are_named_as_on_one_machine(tmp_path, request, spoil):
    deliver(tmp_path, spoil=spoil)
    alone = findings(None, **settings(tmp_path))
    jobs = request.getfixturevalue("three_workers")
    assert findings(None, **settings(tmp_path)).equals(alone)
    assert "count data 1/1" not in jobs


@pytest.mark.parametrize("name", ["run/2.parquet", "judged.parquet"])
def test_a_file_that_cannot_be_read_is_never_passed_over(tmp_path, request, name):
    deliver(tmp_path)
    (tmp_path / name).write_bytes(b"PAR1 cut short")
    alone, _ = findings(None, **settings(tmp_path)), request.getfixturevalue("three_workers")
    assert alone["file"].item() == str(tmp_path / name)
    assert findings(None, **settings(tmp_path)).equals(alone)


@pytest.mark.parametrize("header", ["", "query-id\tcorpus-id\tscore\n"], ids=["TREC", "BEIR"])
def test_workers_share_one_trec_run_and_its_qrels(tmp_path, request, decoded, header):
    run, judged = deliver(tmp_path)
    line = "{}\t{}\t{}\n" if header else "{} 0 {} {}\n"
    (tmp_path / "qrels").write_text(header + "".join(line.format(*own) for own in judged.rows()))
    (tmp_path / "one").write_text("".join("{} Q0 {} 0 {} new\n".format(*own) for own in run.rows()))
    dataset = {"path": str(tmp_path / "one"), "truth": str(tmp_path / "qrels"), "format": "trec"}
    config = {"task": "retrieval", "datasets": {"data": dataset}}
    alone, jobs = pr_metrics.evaluate(config), request.getfixturevalue("three_workers")
    decoded.clear()
    assert_same_reports(pr_metrics.evaluate(config), alone, TABLES)
    assert jobs.count("deal out data 6/6") == 2 and "count data 3/3" in jobs
    assert decoded.total() == run.height + judged.height


def test_a_lost_result_is_an_error_among_the_queries_of_all_workers(tmp_path, request):
    lost = pl.DataFrame({"query": [149], "item": [99], "score": [None]})
    deliver(tmp_path, spoil=lambda run: pl.concat([run, lost], how="vertical_relaxed"))
    gate = {"metric": "average_precision", "min": 0}
    keys = settings(tmp_path) | {"on_invalid": {"set_aside": 0.1}}
    value = evaluate(None, gates=[gate], **keys).gates["value"].item()
    keys["gates"] = [gate | {"min": value - 1e-6}]
    alone = evaluate(None, **keys).gates
    request.getfixturevalue("three_workers")
    assert "With those as errors" in alone["reason"].item()
    assert evaluate(None, **keys).gates["reason"].equals(alone["reason"])


def _gone(_):
    raise DamagedError("gone")


@pytest.mark.parametrize("harm", [lambda frame: frame.slice(1), _gone], ids=["short", "gone"])
def test_rows_that_no_worker_took_are_counted_by_one_job(
    tmp_path, three_workers, monkeypatch, harm
):
    deliver(tmp_path)
    opened, whole = dealing.Parcel.opened, evaluate(None, **settings(tmp_path))
    three_workers.clear()
    monkeypatch.setattr(dealing.Parcel, "opened", lambda parcel: harm(opened(parcel)))
    result = evaluate(None, **settings(tmp_path))
    assert "count data 1/1" in three_workers
    assert_same_reports(result, whole, TABLES)


def deliver_boxes(folder, is_scattered=False, spoil=lambda boxes: boxes):
    for model, seed in (("old", 1), ("new", 2)):
        results, truth = random_coco(seed, truth_seed=9)
        given, true = as_tables(results, truth)
        # An image's own boxes keep their order, which settles ties.
        order = pl.int_range(pl.len()).over("image") if is_scattered else "image"
        given = spoil(given.sort(order, maintain_order=True))
        for number, piece in enumerate(given.iter_slices(given.height // 6 + 1)):
            write(folder / f"boxes/{model}/{number}.parquet", piece)
    write(folder / "true.parquet", true)
    return (str(folder / "boxes/{model}/*"), str(folder / "true.parquet")), (results, truth)


@pytest.mark.parametrize("is_scattered", [False, True])
def test_workers_give_the_numbers_of_pycocotools(tmp_path, request, is_scattered):
    tables, coco = deliver_boxes(tmp_path, is_scattered)
    keys = {"baseline": "old", "slices": ["camera", "object_size"]}
    alone, jobs = detect(*tables, **keys), request.getfixturevalue("three_workers")
    result = detect(*tables, **keys, output=tmp_path / "out")
    # Each model's files are dealt out, and no job counts them again as a whole.
    counting = [name for name in jobs if name.startswith("count data")]
    assert counting == ["count data 1/3", "count data 2/3", "count data 3/3"] * 2
    for name, (_, expected, _) in their_means(pycocotools(*coco), 0).items():
        found = row(result.summary.filter(model="new"), name)["coco_ap"]
        assert found == pytest.approx(expected, abs=1e-12)
    assert_same_reports(result, alone, (*TABLES, "comparison", "mistakes", "validation"))
    # Another report goes over the kept rows again.
    keys["ignore_classes"] = ["car"]
    assert_same_reports(detect(*tables, **keys, output=tmp_path / "out"), detect(*tables, **keys))


def test_workers_share_the_images_of_coco_files(tmp_path, request):
    coco, keys = random_coco(3), {"slices": ["camera", "object_size"]}
    alone, jobs = detect_files(tmp_path, *coco, **keys), request.getfixturevalue("three_workers")
    assert_same_reports(detect_files(tmp_path, *coco, **keys), alone, (*TABLES, "mistakes"))
    assert "count data 3/3" in jobs and "count data 1/1" not in jobs


def test_a_worker_without_judgments_does_not_miss_their_columns(tmp_path, request):
    _, judged = deliver(tmp_path)
    write(tmp_path / "judged.parquet", judged.filter(query=20))
    alone, _ = evaluate(None, **settings(tmp_path)), request.getfixturevalue("three_workers")
    assert_same_reports(evaluate(None, **settings(tmp_path)), alone, TABLES)


def test_files_of_images_without_true_boxes_raise_no_doubt(tmp_path, request):
    def with_background(boxes):
        return pl.concat([boxes, boxes.with_columns(pl.col("image") + 10**6)])

    tables, _ = deliver_boxes(tmp_path, spoil=with_background)
    alone, _ = detect(*tables), request.getfixturevalue("three_workers")
    result = detect(*tables, output=tmp_path / "out")
    assert "low_coverage" not in result.validation["check"]
    assert_same_reports(result, alone, TABLES)


def test_rows_that_one_worker_cannot_keep_are_counted_once(tmp_path, request, monkeypatch):
    tables, _ = deliver_boxes(tmp_path)
    alone, _ = detect(*tables), request.getfixturevalue("three_workers")
    answers = iter([False])
    monkeypatch.setattr("pr_metrics.count.kept.is_within_reach", lambda _: next(answers, True))
    assert_same_reports(detect(*tables, output=tmp_path / "out"), alone, TABLES)
