"""From COCO files to the finished report, beside pycocotools and hotcoco."""

import json
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from io import StringIO

from benchmarks import ours
from benchmarks.harness import agree, report

CLASSES, DETECTIONS = 80, 100
SIZES = [f"object_size={size}" for size in ("small", "medium", "large")]
CONFIG = {"task": "detection", "slices": ["object_size"]}
COLUMNS = {"image": "image_id", "box": "bbox", "score": "score", "crowd": "iscrowd"}
OF_TABLES = CONFIG | {"columns": COLUMNS | dict.fromkeys(("label", "prediction"), "category_id")}
PEERS = {
    "pycocotools": ("pycocotools.coco", "pycocotools.cocoeval"),
    "hotcoco": ("hotcoco", "hotcoco"),
}


def images(seed, count):
    """Like COCO's: 7.3 objects to an image, of a few classes, of which the first is common.

    Each object draws three detections, and the rest lie anywhere.
    """
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, CLASSES + 1)
    usual = rng.choice(CLASSES, (count, 12), p=shares / shares.sum()) + 1

    def anywhere(image, kinds):
        sizes = np.exp(rng.normal(4, 0.9, (len(image), 1)) + rng.normal(0, 0.3, (len(image), 2)))
        box = np.hstack([rng.random((len(image), 2)) * 500, sizes + 1])
        return usual[image, rng.integers(0, kinds, len(image))], box

    image = np.repeat(np.arange(count), np.minimum(rng.geometric(1 / 8.3, count) - 1, 33))
    label, box = anywhere(image, 4)
    near = np.tile(np.arange(len(image)), 3)
    noise = rng.normal(0, 0.05, (len(near), 4)) * (1 + np.arange(len(near)) // len(image))[:, None]
    others = np.repeat(np.arange(count), DETECTIONS - np.bincount(image[near], minlength=count))
    category, stray = anywhere(others, 12)
    moved = box[near] + np.tile(box[near, 2:], 2) * noise.clip(-0.9, 0.9)
    given = {
        "image_id": np.append(image[near], others) + seed * count + 1,
        "category_id": np.append(label[near], category),
        "bbox": np.vstack([moved, stray]).round(2),
        "score": np.append(rng.beta(2, 2, len(near)), rng.beta(1, 6, len(others))).round(3),
    }
    box = box.round(2)
    true = {"image_id": image + seed * count + 1, "category_id": label, "bbox": box}
    true |= {"area": box[:, 2] * box[:, 3], "iscrowd": (rng.random(len(box)) < 0.01) * 1}
    return pl.DataFrame(given).sort("image_id", maintain_order=True), pl.DataFrame(true)


def write_files(folder, count):
    given, true = images(0, count)
    truth = {
        "info": {},
        "images": [{"id": at + 1, "height": 640, "width": 640} for at in range(count)],
        "categories": [{"id": at + 1, "name": f"class {at + 1}"} for at in range(CLASSES)],
        "annotations": true.with_row_index("id", 1).to_dicts(),
    }
    (folder / "truth.json").write_text(json.dumps(truth))
    (folder / "results.json").write_text(json.dumps(given.to_dicts()))


def write_days(folder, days, count):
    for day in range(days):
        for name, table in zip(("given", "true"), images(day, count), strict=True):
            (folder / name / f"day={day}").mkdir(parents=True)
            table.write_parquet(folder / name / f"day={day}" / "part.parquet")


def days_of_boxes(bench, name, days, count):
    return bench.table(name, partial(write_days, days=days, count=count))


def figures(result):
    """Those of COCO's twelve that are at 100 detections, less the one at an overlap of 0.75."""
    rows = {row["slice"]: row for row in result.summary.filter(average="macro").to_dicts()}
    means = [rows[name][one] for one in ("coco_ap", "coco_ar") for name in ("overall", *SIZES)]
    return [*means, rows["overall"]["average_precision"]]


def peer_side(name, folder):
    first, second = map(import_module, PEERS[name])
    yield
    with redirect_stdout(StringIO()):
        truth = first.COCO(str(folder / "truth.json"))
        found = second.COCOeval(truth, truth.loadRes(str(folder / "results.json")), "bbox")
        found.evaluate()
        found.accumulate()
        found.summarize()
    yield
    return [found.stats[at] for at in (0, 3, 4, 5, 8, 9, 10, 11, 1)]


def beside_pycocotools(bench):
    count = bench.size(5000, 40)
    folder = bench.table("coco", partial(write_files, count=count))
    dataset = {"path": folder / "results.json", "truth": folder / "truth.json", "format": "coco"}
    sides = partial(ours.evaluate, dataset, CONFIG, figures), partial(peer_side, "hotcoco", folder)
    own, hotcoco = bench.measure(*sides, repeats=3)
    (pycocotools,) = bench.measure(partial(peer_side, "pycocotools", folder), repeats=1)
    for name, theirs in zip(PEERS, (pycocotools, hotcoco), strict=True):
        agree(own, theirs)
        report(f"{count:,} images with {DETECTIONS} detections each", own, name, theirs)


def ten_times_the_images(bench):
    count, sides = bench.size(500, 10), []
    for name, days in (("more-boxes", bench.size(100, 20)), ("boxes", 10)):
        folder = days_of_boxes(bench, name, days, count)
        truth = {"path": folder / "true", "partitioned_alike": True}
        dataset = {"path": folder / "given", "truth": truth}
        sides.append(partial(ours.evaluate, dataset, OF_TABLES, figures))
    more, fewer = bench.measure(*sides, repeats=1)
    report("ten times the images", more, f"{10 * count:,}", fewer)
