"""Reads and checks the true boxes of a partition."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from pr_metrics.columns.headers import AREA, CATEGORIES, FILE, HEIGHT, MASK, ROW, WIDTH
from pr_metrics.columns.ids import as_ids, same_kind
from pr_metrics.columns.values import has_any, to_number
from pr_metrics.config.plan import Plan
from pr_metrics.errors import UnreadableError
from pr_metrics.rows.arrival import within_window
from pr_metrics.rows.convert import Converter, Field
from pr_metrics.rows.notes import Notes
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.truth_table import TIME, are_current, plan_of_truth, read_truth
from pr_metrics.schemas.predictions import VALUE, Requirement
from pr_metrics.sources.batches import Wanted
from pr_metrics.sources.source import Source
from pr_metrics.tasks.detection.boxes import box_names, convert_boxes
from pr_metrics.tasks.detection.images import IMAGE, describe_images, files_of_images
from pr_metrics.tasks.detection.masks import convert_masks
from pr_metrics.tasks.matching.matched import SIZE

_SCHEMA: dict[str, Any] = {
    IMAGE: pl.Int64,
    "class": pl.String,
    "box": pl.Array(pl.Float64, 4),
    "area": pl.Float64,
    "crowd": pl.Boolean,
    FILE: pl.UInt32,
    ROW: pl.Int64,
}
_value = pl.col(VALUE)
_IS_AREA = Requirement("area", "are no areas. Correct them.", _value.is_finite() & (_value >= 0))


@dataclass
class TrueBoxes:
    sources: Sequence[Source]
    boxes: list[pl.DataFrame] = field(default_factory=list)
    """The columns of `_SCHEMA`, and the `runs` of masks."""
    images: list[pl.DataFrame] = field(default_factory=list)
    """As `describe_images` gives them."""
    names: dict[str, str] = field(default_factory=dict)
    """The name of each of COCO's categories, by its id."""
    sizes: dict[str, tuple] = field(default_factory=dict)
    """The height and the width of each image, for masks."""
    files: dict[str, str] = field(default_factory=dict)
    """Each image's `image_file`, from either table."""
    skipped: list[str] = field(default_factory=list)
    """For each box whose null label is skipped, the id of its image as text."""

    @property
    def lists_images(self) -> bool:
        return any(source.format == "coco" for source in self.sources)


def wanted_of_truth(plan: Plan, wanted: Wanted) -> Wanted:
    """Add the columns of a box. Those that only COCO files have are optional."""
    columns, box = plan.columns, box_names(plan.columns.box)
    time = columns.time if plan.reads_time else None
    needed = [name for name in (*box, columns.crowd, time) if name]
    needed += [MASK, HEIGHT, WIDTH] * (plan.shapes == "masks")
    shown = {AREA, CATEGORIES, *filter(None, [columns.image_file])}
    others = [name for name in (*wanted.columns, *shown) if name != SIZE]
    return replace(
        wanted,
        columns=tuple(dict.fromkeys([*others, *needed])),
        numeric=wanted.numeric | set(box),
        optional=(wanted.optional | (shown - set(wanted.columns))) - set(needed),
        time=time or wanted.time,
    )


def has_box(frame: pl.DataFrame, plan: Plan) -> pl.Series:
    """Mark the rows that are boxes to find. Any other says that its image exists, or is skipped."""
    skips = plan.null_label == "skip"
    return has_any(frame, [*plan.label_columns, *box_names(plan.columns.box) * (not skips)])


def load_truth(plan: Plan, reader: TaskReader, notes: Notes) -> TrueBoxes:
    """Read the files of `notes`, within the window."""
    found, plan = TrueBoxes(notes.sources), plan_of_truth(plan, notes.sources)
    within = partial(within_window, plan=plan, notes=notes)
    batches = list(read_truth(plan, reader, notes, _converted, within))
    # An image is revised as a whole, so its current rows are all those of its last time.
    keys = [
        frame.select(
            as_ids(frame[plan.columns.image or ""]).alias(IMAGE), *[TIME] * (TIME in frame)
        )
        for frame, _ in batches
    ]
    every = pl.concat(same_kind(keys, IMAGE)) if keys else pl.DataFrame()
    current, start = are_current(every, [IMAGE], plan.as_of), 0
    for frame, boxes in batches:
        is_current, start = current[start : start + frame.height], start + frame.height
        if boxes is not None:
            found.boxes.append(boxes.filter(is_current.filter(has_box(frame, plan))))
        with notes.refusing(frame):
            _add_images(found, frame.filter(is_current), plan)
    found.boxes = found.boxes or [pl.DataFrame(schema=_SCHEMA)]
    return found


def _add_images(found: TrueBoxes, frame: pl.DataFrame, plan: Plan) -> None:
    if not frame.height:
        return
    found.images.append(describe_images(Converter(frame, plan)))
    found.files |= files_of_images(frame, plan)
    for text in frame[CATEGORIES].unique() if found.lists_images else ():
        for key, name in json.loads(text).items():
            if found.names.setdefault(key, name) != name:
                message = f"the category {key} is both {found.names[key]!r} and {name!r}."
                raise UnreadableError(f"{message} Number them alike.", "listed_category")
    ids = as_ids(frame[plan.columns.image or ""]).cast(pl.String)
    if plan.shapes == "masks":
        found.sizes |= dict(zip(ids, frame.select(HEIGHT, WIDTH).rows(), strict=True))
    if plan.null_label == "skip":
        is_box = has_any(frame, box_names(plan.columns.box))
        found.skipped += ids.filter(is_box & ~has_box(frame, plan)).to_list()


def _converted(converter: Converter) -> pl.DataFrame:
    frame, plan, columns = converter.frame, converter.plan, converter.plan.columns
    classes = converter.classes(frame[columns.label or ""], "label")
    table = pl.DataFrame({"class": classes.to_series()})
    if plan.shapes == "masks":
        masks = convert_masks(converter, frame.select(HEIGHT, WIDTH).rows())
        table = table.hstack(masks.rename({"around": "box", "pixels": "area"}))
    else:
        boxes = convert_boxes(converter, columns.box or "", plan.box_format or "xywh")
        table = table.with_columns(box=pl.Series(boxes), area=boxes[:, 2] * boxes[:, 3])
    if AREA in frame.columns:
        stated = to_number(frame[AREA]).cast(pl.Float64)
        converter.fields.append(Field("area", _IS_AREA, stated, frame[AREA]))
        table = table.with_columns(area=stated.fill_null(table["area"]))
    crowd = np.zeros(frame.height, bool)
    if columns.crowd:
        marks = frame[columns.crowd]
        stated = marks.fill_nan(None) if marks.dtype.is_float() else marks
        of_crowds = Converter(stated.cast(pl.String).fill_null("0").to_frame(), plan)
        crowd = of_crowds.flags({"crowd": columns.crowd}, "")[:, 0] == 1
        converter.fields += of_crowds.fields
    ids = as_ids(frame[columns.image or ""]).alias(IMAGE)
    return table.with_columns(ids, frame[FILE], frame[ROW], crowd=crowd)
