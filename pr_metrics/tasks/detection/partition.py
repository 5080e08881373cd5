"""Matches the boxes of one partition, some images at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded, code
from pr_metrics.columns.headers import FILE, ROW
from pr_metrics.columns.ids import same_kind
from pr_metrics.config.plan import Plan
from pr_metrics.count.decide import worst_scores
from pr_metrics.count.kept import Keeper
from pr_metrics.count.ledger import Ledger
from pr_metrics.errors import UnreadableError, shareable
from pr_metrics.plumbing.arrays import Array
from pr_metrics.rows.arrival import Part, model_batches
from pr_metrics.rows.findings import has_errors
from pr_metrics.rows.notes import Notes
from pr_metrics.rows.wanted import wanted_predictions
from pr_metrics.sources.source import Source
from pr_metrics.tally.thresholds import oriented
from pr_metrics.tasks.detection import suspicions
from pr_metrics.tasks.detection.boxes import box_overlaps
from pr_metrics.tasks.detection.curves import COCO_LEVELS
from pr_metrics.tasks.detection.images import IMAGE, Images, with_files
from pr_metrics.tasks.detection.masks import mask_overlaps
from pr_metrics.tasks.detection.predictions import Predictions, in_one_table
from pr_metrics.tasks.detection.sizes import SIZES, is_of_size
from pr_metrics.tasks.detection.truth import load_truth
from pr_metrics.tasks.matching.greedy import BITS, Overlaps, Things, match
from pr_metrics.tasks.matching.matched import SIZE, Matched, Units, in_common, note_predictions

_BOXES_AT_ONCE = 2**18
_EVERY_LEVEL = BITS(2 ** (1 + len(COCO_LEVELS)) - 1)


def match_partition(
    plan: Plan, part: Part, notes: Notes, ledger: Ledger, keeper: Keeper
) -> Iterator[Matched]:
    of_truth = Notes(part.truth.sources if part.truth else ())
    arriving = model_batches(plan, part, wanted_predictions(plan, part.reader), notes)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load_truth, plan, part.reader, of_truth)
        batches = [] if part.sources[0].is_stand_in else list(arriving)
    truth = loading.result()
    notes.findings.extend(of_truth.findings.table())
    if has_errors(of_truth.findings.table()):
        return
    predictions = Predictions(plan, truth, notes, ledger)
    predictions.take(batches, keeper)
    del batches
    suspicions.note_stand_in(part, truth, notes)
    try:
        suspicions.check_columns(plan, part, truth.images, predictions.images)
        if truth.skipped:
            predictions.skip_images()
        images = Images.of([*truth.images, *predictions.images], plan, notes.findings)
    except UnreadableError as error:
        notes.findings.refuse(part.sources[0], error)
        return
    has_truth = np.zeros(len(images.ids), bool)
    for described in truth.images:
        has_truth[images.numbers(described[IMAGE])] = True
    predictions.check(images, has_truth)
    if has_errors(notes.findings.table()) or not len(images.ids):
        return
    true = pl.concat(same_kind(truth.boxes, IMAGE), how="diagonal_relaxed", rechunk=True)
    true = true.with_columns(unit=images.numbers(true[IMAGE])).sort("unit", maintain_order=True)
    suspicions.note_boxes("truth", true, notes)
    paths = [[source.path for source in side] for side in (truth.sources, part.sources)]
    shows_files = truth.lists_images or plan.columns.image_file
    for model in _models(plan, part.sources[0], predictions):
        if tables := predictions.boxes.pop(model, None):
            given = _most_confident(in_one_table(tables), plan, notes)
            suspicions.note_boxes("predictions", given, notes)
            suspicions.check_overlap(plan, has_truth, given, notes)
        else:
            given = true.clear().with_columns(score=pl.lit(0.0))
        del tables
        for first, *sides in _pieces(true, given, len(images.ids)):
            units = images.units(plan, first)
            describe = partial(_describe, units, sides, paths, truth.files if shows_files else None)
            for matched in _matchings(plan, model, units, sides, describe):
                if not matched.is_sized:
                    note_predictions(matched, sides[1][FILE].to_numpy(), notes)
                yield matched
        if part.with_lost and model in predictions.lost:
            yield from _lost(plan, model, images, pl.concat(predictions.lost[model]), true)


def _models(plan: Plan, source: Source, predictions: Predictions) -> list[str]:
    """A model that found nothing in this partition has missed all that is there."""
    return [source.model] if source.model else list({**plan.models, **predictions.boxes})


def _most_confident(given: pl.DataFrame, plan: Plan, notes: Notes) -> pl.DataFrame:
    """Keep `max_detections` boxes of each class in each image."""
    most = plan.max_detections or given.height
    if np.bincount(given["unit"].to_numpy()).max() <= most:
        return given
    table = given.select("unit", "class", doubt=-oriented(given["score"].to_numpy(), plan.rule))
    is_kept = table.select(pl.col("doubt").rank("ordinal").over("unit", "class"))["doubt"] <= most
    for file, count in given[FILE].filter(~is_kept).value_counts().rows():
        message = f"rows lie beyond the {most:,} surest of their image and class, and are left out."
        where = notes.sources[file].path
        notes.findings.add(
            "max_detections", shareable(message), file=where, severity="info", failures=count
        )
    return given.filter(is_kept)


def _pieces(
    true: pl.DataFrame, given: pl.DataFrame, images: int
) -> Iterator[tuple[Array, pl.DataFrame, pl.DataFrame]]:
    """Yield the numbers of some images with their boxes, whose units then count from 0."""
    edges = [
        np.searchsorted(one["unit"].to_numpy(), np.arange(images + 1)) for one in (true, given)
    ]
    boxes = edges[0] + edges[1]
    cuts = np.searchsorted(boxes, np.arange(_BOXES_AT_ONCE, boxes[-1], _BOXES_AT_ONCE))
    for first, last in pairwise(np.unique([0, *cuts, images]).tolist()):
        own, other = (
            table[int(at[first]) : int(at[last])].with_columns(pl.col("unit") - first)
            for table, at in zip((true, given), edges, strict=True)
        )
        yield np.arange(first, last), own, other


def _matchings(
    plan: Plan,
    model: str,
    units: Units,
    sides: list[pl.DataFrame],
    describe: Callable[..., pl.DataFrame],
) -> Iterator[Matched]:
    """Match all boxes, and then again for each size, where the others need not be found."""
    names, classes = in_common(*(code(side["class"]) for side in sides))
    true, given = (
        Things(one["unit"].to_numpy(), own, one["box"].to_numpy().reshape(-1, 4))
        for one, own in zip(sides, classes, strict=True)
    )
    scores, crowd = sides[1]["score"].to_numpy(), sides[0]["crowd"].to_numpy()
    given, priority = replace(given, score=scores), oriented(scores, plan.rule)
    levels = [plan.iou or 0.5, *COCO_LEVELS]
    if "runs" in sides[0].columns:
        runs = [side["runs"].to_list() for side in sides]
        overlaps = mask_overlaps(true, given, crowd, len(units), runs)
    else:
        overlaps = box_overlaps(true, given, crowd, len(units), min(levels))
    for size in _sizes(plan):
        ignored, strays = crowd, np.zeros(len(given), BITS)
        if size:
            is_own, fits = (is_of_size(side["area"].to_numpy(), size) for side in sides)
            ignored, strays = crowd | ~is_own, ~fits * _EVERY_LEVEL
        found = match(true, given, priority, overlaps, levels, ignored, crowd)
        excused = found.excused | strays & ~found.hit
        yield Matched(
            *(plan, model, _of_size(units, size), names, true, given, overlaps, found.partner),
            describe,
            excused=excused & 1 > 0,
            ignored=ignored,
            is_sized=bool(size),
            kept=_kept(priority, found.hit, excused),
        )


def _lost(
    plan: Plan, model: str, images: Images, rows: pl.DataFrame, true: pl.DataFrame
) -> Iterator[Matched]:
    """Count each row as the surest false alarm of its class, or else of every class."""
    known = list(plan.classes or true["class"].unique().sort())
    is_known = pl.col("class").is_in(known).fill_null(False)
    classes = pl.when(is_known).then(pl.concat_list("class")).otherwise(pl.lit(known, pl.List(str)))
    rows = rows.with_columns(classes).explode("class", empty_as_null=False).sort("unit")
    at, unit = np.unique(rows["unit"].to_numpy(), return_inverse=True)
    names, (own,) = in_common(code(rows["class"]))
    scores, none = worst_scores(unit < 0, plan), np.zeros(len(unit), BITS)
    given = Things(unit, own, np.zeros((len(unit), 4)), scores)
    for size in _sizes(plan) if len(unit) else ():
        yield Matched(
            *(plan, model, _of_size(images.units(plan, at), size), names),
            *(given.take(unit[:0]), given, Overlaps.joined([]), np.full(len(unit), -1)),
            lambda *_: pl.DataFrame(),
            is_sized=bool(size),
            is_lost=True,
            kept=_kept(oriented(scores, plan.rule), none, none),
        )


def _sizes(plan: Plan) -> list[str | None]:
    return [None, *(SIZES if SIZE in plan.slice_columns else ())]


def _of_size(units: Units, size: str | None) -> Units:
    sizes = Coded.of(np.zeros(len(units), np.uint8), [size])
    return replace(units, slices={**units.slices, SIZE: sizes})


def _kept(priority: Array, hit: Array, excused: Array) -> dict[str, Array]:
    order = np.arange(len(hit), dtype=np.uint32)
    bears = excused != _EVERY_LEVEL
    return {"score": priority, "order": order, "hit": hit, "excused": excused, "bears": bears}


def _describe(
    units: Units,
    sides: Sequence[pl.DataFrame],
    paths: Sequence[list[str]],
    files: Mapping[str, str] | None,
    unit: Array,
    given: Array,
    true: Array,
) -> pl.DataFrame:
    """A mistake's row is that of its prediction, or else that of the true box."""
    own, other = (
        table.select(pl.col(FILE, ROW, "box").gather(pl.when(pl.Series(at >= 0)).then(at))).select(
            file=pl.lit(pl.Series(names, dtype=pl.String)).gather(pl.col(FILE)),
            row=pl.col(ROW).cast(pl.Int64),
            place=pl.col("box").arr.to_list(),
        )
        for table, at, names in zip(sides[::-1], (given, true), paths[::-1], strict=True)
    )
    assert units.ids is not None
    described = pl.DataFrame(
        {name: own[name].fill_null(other[name]) for name in ("file", "row")}
        | {"id": units.ids.gather(unit).cast(pl.String)}
        | {"true_place": other["place"], "predicted_place": own["place"]}
    )
    return described if files is None else with_files(described, files)
