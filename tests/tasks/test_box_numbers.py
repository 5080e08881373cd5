"""The numbers of the detection task, against COCO's published ones and pycocotools'."""

import numpy as np
import polars as pl
import pytest
from box_cases import (
    NAMES,
    SIZES,
    A,
    B,
    as_tables,
    boxes,
    detect,
    detect_files,
    pycocotools,
    random_coco,
    their_cells,
    their_means,
)
from cases import assert_same_reports, row, write
from pycocotools import mask
from pytest import approx

import pr_metrics
from pr_metrics.tasks.detection import partition
from pr_metrics.uncertainty.bias import of_precision

METRICS = ("average_precision", "coco_ap", "coco_ar")
TABLES = ("metrics", "summary", "mistakes")


def cells(table, owner, **keys):
    found = row(table, owner, **keys)
    return found["tp"], found["fp"], found["fn"]


def assert_agrees(result, theirs, slices=SIZES):
    for name, size in slices.items():
        expected = their_means(theirs, size)
        ours = result.summary.filter(slice=name).drop_nulls(["class", "coco_ap"])
        assert set(ours["class"]) == set(expected)
        expected["macro"] = np.mean([*expected.values()], axis=0)
        for owner, values in expected.items():
            found = row(result.summary, owner, slice=name)
            assert [found[one] for one in METRICS] == approx(values, abs=1e-12)
        for threshold, least in ((None, 0), (0.6, 0.6)):
            found = cells(result.metrics, "micro", slice=name, threshold=threshold)
            assert found == their_cells(theirs, size, least)


@pytest.mark.parametrize(
    ("shapes", "name", "means", "by_size", "counts"),
    [
        (
            *("boxes", "bbox", (0.696973, 0.504581, 0.595353, 0.572982)),
            [(0.586, 0.640), (0.519, 0.566), (0.501, 0.564)],
            [(649, 85, 181), (329, 39, 501), (107, 1, 143)],
        ),
        (
            *("masks", "segm", (0.562288, 0.319545, 0.416839, 0.298927)),
            [(0.387, 0.469), (0.310, 0.377), (0.327, 0.381)],
            [(565, 169, 265), (286, 82, 544), (91, 17, 159)],
        ),
    ],
)
def test_the_published_values_of_coco(shared_data, shapes, name, means, by_size, counts):
    dataset = {
        "path": shared_data / f"coco/instances_val2014_fake{name}100_results.json",
        "truth": shared_data / "coco/instances_val2014_100.json",
        "format": "coco",
    }
    config = {"task": "detection", "datasets": {"demo": dataset}, "shapes": shapes}
    result = pr_metrics.evaluate(config | {"slices": ["object_size"]})
    strict = pr_metrics.evaluate(config | {"iou": 0.75})
    found = [row(result.summary, "macro")[one] for one in METRICS]
    assert [*found, row(strict.summary, "macro")["average_precision"]] == approx(means, abs=5e-7)
    for size, expected in zip(list(SIZES)[1:], by_size, strict=True):
        found = row(result.summary, "macro", slice=size)
        assert (found["coco_ap"], found["coco_ar"]) == approx(expected, abs=5e-4)
    cuts = ("micro", None), ("micro", 0.5), ("person", 0.5)
    assert [cells(result.metrics, owner, threshold=at) for owner, at in cuts] == counts
    assert not result.warnings


@pytest.mark.parametrize("seed", range(5))
def test_ties_crowds_and_empty_images_agree_with_pycocotools(tmp_path, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr(partition, "_BOXES_AT_ONCE", 100)
        monkeypatch.setattr("pr_metrics.storage.sorted_rows._MARK_EVERY", 2)
        monkeypatch.setattr("pr_metrics.storage.sorted_rows._STRETCH_ROWS", 30)
    results, truth = random_coco(seed)
    most = [100, 100, 100, 2, 1][seed]
    keys = {"slices": ["object_size", "camera"], "thresholds": [0.6], "max_detections": most}
    result = detect_files(tmp_path, results, truth, **keys)
    assert_agrees(result, pycocotools(results, truth, maxDets=[most]))
    rear = [image["id"] for image in truth["images"] if image["camera"] == "rear"]
    theirs = pycocotools(results, truth, maxDets=[most], imgIds=rear)
    assert_agrees(result, theirs, {"camera=rear": 0})
    assert ("max_detections" in result.validation["check"]) == (most < 100)
    assert_same_reports(result, detect(*as_tables(results, truth), **keys), TABLES)


def test_any_least_overlap_agrees_with_pycocotools():
    results, truth = random_coco(6)
    result = detect(*as_tables(results, truth), iou=0.25)
    theirs = pycocotools(results, truth, iouThrs=np.array([0.25]))
    assert cells(result.metrics, "micro") == their_cells(theirs, 0)
    for name, (expected, *_) in their_means(theirs, 0).items():
        assert row(result.summary, name)["average_precision"] == approx(expected)


@pytest.mark.filterwarnings("ignore:__array__ implementation")
@pytest.mark.parametrize("keeps_boxes", [False, True])
def test_masks_agree_with_pycocotools(tmp_path, keeps_boxes):
    def outline(x, y, w, h):
        return [[x, y, x + w, y, x + w, y + h / 2, x, y + h]]

    results, truth = random_coco(7)
    for one in truth["annotations"]:
        one["segmentation"] = outline(*one["bbox"])
        (runs,) = mask.frPyObjects(one["segmentation"], 200, 220)
        one["area"] = float(mask.area(runs))
        if one["iscrowd"]:
            flat = np.concatenate([[0], mask.decode(runs).ravel("F"), [2]])
            counts = np.diff([0, *np.flatnonzero(np.diff(flat))]).tolist()
            one["segmentation"] = {"size": [200, 220], "counts": counts}
    for one in results:
        (runs,) = mask.frPyObjects(
            outline(*(one["bbox"] if keeps_boxes else one.pop("bbox"))), 200, 220
        )
        one["segmentation"] = runs | {"counts": runs["counts"].decode()}
    result = detect_files(tmp_path, results, truth, shapes="masks", slices=["object_size"])
    assert_agrees(result, pycocotools(results, truth, "segm"))


@pytest.mark.parametrize(
    ("given", "true", "keys", "expected"),
    [
        ([(A, 0.9), (B, 0.8)], [A, B], {"max_detections": 300}, (1, 1)),
        ([(A, 0.9)], [A, B], {}, (51 / 101, 51 / 101)),
        ([([0, 0, 10, 6.2], 0.9), (A, 0.6)], [A], {}, (1, 0.65)),
        ([([0, 0, 10, 6.2], 0.9), (A, 0.6)], [A], {"iou": 0.75}, (0.5, 0.65)),
        ([(B, 0.9), (A, 0.1)], [A], {"rule": "<="}, (1, 1)),
    ],
)
def test_cases_to_check_by_eye(given, true, keys, expected):
    found = row(detect(*boxes(given, true), **keys).summary, "macro")
    assert (found["average_precision"], found["coco_ap"]) == approx(expected)


def test_an_annotation_with_the_id_zero_can_be_found(tmp_path):
    items = [{"image_id": 0, "category_id": 0, "bbox": box} for box in (A, B)]
    truth = {"images": [{"id": 0}], "categories": [{"id": 0, "name": "a"}]}
    truth["annotations"] = [one | {"id": at} for at, one in enumerate(items)]
    result = detect_files(tmp_path, [one | {"score": 0.9} for one in items], truth)
    assert row(result.summary, "a")["coco_ap"] == 1


def test_each_mistake_has_one_kind_and_its_boxes():
    far, near = [50, 50, 10, 10], [20, 20, 10, 4]
    given, true = boxes([(A, 0.9), (A, 0.8), (near, 0.7), (far, 0.6), ([90] * 4, 0.5)], [A, B, far])
    true = pl.concat([true, true.head(1).with_columns(image=pl.lit(2, pl.Int64))])
    result = detect(given.with_columns(prediction=pl.Series(list("aaaba"))), true)
    assert result.mistakes.select("class", "kind", "fp", "fn").rows() == [
        ("a", "duplicate", 1, 0),
        ("a", "wrong_class", 0, 1),
        ("a", "wrong_boundary", 1, 1),
        ("a", "spurious", 1, 0),
        ("a", "missed", 0, 1),
        ("b", "wrong_class", 1, 0),
    ]
    shown = result.errors.select("kind", "id", "file", "row", "true_place", "predicted_place")
    assert ("wrong_boundary", "1", "<data>", 3, B, near) in shown.rows()
    assert ("missed", "2", "<truth of data>", 4, A, None) in shown.rows()


def resampled(results, truth, draws):
    """pycocotools' means where the images are drawn again, from its matches in each image."""
    theirs = pycocotools(results, truth, maxDets=[100], areaRng=[[0, 1e10]])
    matches = np.reshape(theirs.evalImgs, (len(NAMES), -1))
    for draw in draws:
        theirs.evalImgs = matches[:, draw].ravel().tolist()
        theirs.accumulate()
        means = their_means(theirs, 0)
        yield [means["car"], np.mean([*means.values()], axis=0)]


def test_intervals_and_paired_tests_are_those_of_drawing_images_again(tmp_path):
    runs = {
        name: random_coco(seed, 250, finds, 9)
        for name, seed, finds in (("old", 1, 0.85), ("new", 2, 0.7))
    }
    draws = np.random.default_rng(0).integers(0, 250, (200, 250))
    before, after = (np.array([*resampled(*one, draws)]) for one in runs.values())
    for name, one in runs.items():
        given, true = as_tables(*one)
        write(tmp_path / f"{name}.parquet", given)
    gates = [{"metric": "coco_ap", "max_drop": 0.01, "evidence": "to_fail"}]
    result = detect(str(tmp_path / "{model}.parquet"), true, baseline="old", gates=gates)
    assert not result.passed
    for at, owner in enumerate(["car", "macro"]):
        for place, name in enumerate(METRICS):
            own = row(result.summary, owner, model="new")
            width = 2 * 1.96 * after[:, at, place].std()
            # The lower end also allows for the excess that drawing again shows.
            excess = after[:, at, place].mean() - own[name]
            assert (own[name] - excess - own[f"{name}_low"]) / width > 0.85 / 2
            classes = result.summary.filter(model="new").drop_nulls(["class", name])
            allowed = of_precision(classes[name].to_numpy(), classes["support"].to_numpy(), True)
            allowed = allowed.mean() if owner == "macro" else allowed[classes["class"] == owner][0]
            low = own[f"{name}_low"] + allowed * (name != "coco_ar")
            assert 0.85 < (own[f"{name}_high"] - low) / width < 1.25
            pair = row(result.comparison, owner, metric=name)
            width = 2 * 1.96 * (after - before)[:, at, place].std()
            assert 0.85 < (pair["difference_high"] - pair["difference_low"]) / width < 1.25
            assert pair["test"] == "paired"


def test_five_ranges_of_scores_give_what_one_gives(both_ways, tmp_path, monkeypatch):
    for name, seed in (("old", 1), ("new", 2)):
        given, true = as_tables(*random_coco(seed, truth_seed=9))
        write(tmp_path / f"{name}.parquet", given)
    keys = {"baseline": "old", "slices": ["camera", "object_size"], "ignore_classes": ["car"]}
    whole = detect(str(tmp_path / "{model}.parquet"), true, **keys)
    monkeypatch.setattr("pr_metrics.plumbing.jobs.Workers.count", 5)
    monkeypatch.setattr("pr_metrics.passes.sharing.LEAST_SHARE", 1)
    monkeypatch.setattr("pr_metrics.storage.sorted_rows._MARK_EVERY", 2)
    monkeypatch.setattr("pr_metrics.storage.sorted_rows._STRETCH_ROWS", 40)
    apart = detect(str(tmp_path / "{model}.parquet"), true, **keys, limits={"memory_mb": 0.01})
    assert whole.summary["coco_ap_low"].count() > 20
    assert_same_reports(apart, whole)


def test_a_group_of_images_is_one_unit():
    tables = [one.with_columns(video="image") for one in as_tables(*random_coco(3))]
    thrice = [
        pl.concat(one.with_columns(pl.col("image") * 3 + copy) for copy in range(3))
        for one in tables
    ]
    once, apart = (row(detect(*one).summary, "macro") for one in (tables, thrice))
    grouped = detect(*thrice, columns={"group": "video"}, explain=["camera"])
    assert row(grouped.summary, "macro")["coco_ar_low"] == approx(once["coco_ar_low"])
    assert apart["coco_ar_low"] > once["coco_ar_low"] + 0.02


def test_the_search_names_the_weak_camera():
    given, true = as_tables(*random_coco(4, 300, 0.95))
    is_rear = pl.col("image").is_in(true.filter(camera="rear")["image"].implode())
    given = given.filter(~is_rear | (pl.int_range(pl.len()) % 3 == 0))
    result = detect(given, true, slices=["camera", "object_size"])
    expected = row(result.metrics, "micro", slice="camera=rear")["recall"]
    weak = result.weak_slices.filter(metric="recall")
    assert weak.select("slice", "value").rows() == [("camera=rear", approx(expected))]


@pytest.mark.parametrize(("limit", "status"), [(0.05, "failed"), (0.25, "passed")])
def test_a_baseline_that_lost_boxes_hides_no_drop(limit, status):
    """Of 40 true boxes the model misses 4. The baseline finds all, but lost 4 of its scores."""
    true = pl.DataFrame({"image": range(40), "label": "cat", "box": [[0.0, 0, 9, 9]] * 40})
    given = true.rename({"label": "prediction"}).with_columns(score=0.6 + pl.col("image") / 100)
    old = given.with_columns(by=pl.lit("old"), score=pl.when(pl.col("image") >= 4).then("score"))
    new = given.tail(36).with_columns(by=pl.lit("new"))
    names = {name: name for name in ("image", "label", "box", "prediction", "score")}
    result = pr_metrics.evaluate(
        {
            "task": "detection",
            "datasets": {"data": {"table": pl.concat([old, new]), "truth": {"table": true}}},
            "columns": names | {"model": "by"},
            "box_format": "xywh",
            "baseline": "old",
            "on_invalid": {"set_aside": 0.2},
            "gates": [{"metric": "recall", "class": "cat", "max_drop": limit}],
        }
    )
    assert result.gates["status"].to_list() == [status]
    assert ("4 rows are set aside" in result.gates["reason"][0]) == (status == "failed")
