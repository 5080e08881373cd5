"""Turns tags such as B-PER into spans, for all texts of a batch at once."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pr_metrics.columns.coded import Coded
from pr_metrics.config.task_settings import Scheme
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.loops import loop
from pr_metrics.schemas.predictions import VALUE, Requirement

_OUTSIDE, _BEGIN, _INSIDE, _END, _SINGLE = range(5)
_ROLES = {"B": _BEGIN, "I": _INSIDE, "E": _END, "L": _END, "S": _SINGLE, "U": _SINGLE}
_PREFIXES = {"lenient": "BIESLU", "iob2": "BI", "iobes": "BIES", "bilou": "BILU"}


@dataclass(frozen=True)
class Decoded:
    row: Array
    classes: Coded
    place: Array
    malformed: Array
    """The row of each run of tags that a strict scheme does not take for a span."""


def tag_requirement(scheme: Scheme) -> Requirement:
    value, prefixes = pl.col(VALUE), _PREFIXES[scheme]
    # A class may have spaces within it, but several tags in one item are no tag.
    is_tag = value.str.contains(rf"^(O|[{prefixes}](-\S(.*\S)?)?)$")
    holds = is_tag & ~value.str.contains(r"\s(O|[BIESLU]-\S+)(\s|$)")
    names = ", ".join(f"{prefix}-" for prefix in prefixes)
    remedy = "Correct them" if scheme == "lenient" else "Correct them, or scheme"
    text = f"are not tags: O, or a class after one of {names}. {remedy}. Name numbers in tags."
    return Requirement("tag", text, holds.fill_null(False), of_text=True)


def class_of(tag: str | None) -> str | None:
    """A bare B or I has the class _, as in seqeval."""
    return None if tag is None or _role(tag) == _OUTSIDE else tag[2:] or "_"


def decode(tags: Coded, classes: Coded, lengths: Array, scheme: Scheme) -> Decoded:
    """`tags` and their `classes` share their codes. `lengths` says how many each row has."""
    names = sorted(set(classes.values.drop_nulls()))
    number = {name: place for place, name in enumerate(names)}
    roles = np.array([*map(_role, tags.values)], np.uint8)
    of_tags = np.array([number.get(name, 0) for name in classes.values], np.int32)
    assert lengths.sum() == len(tags.codes), "the loop checks no index"
    runs = np.empty((6, len(tags.codes)), np.int32)
    count = _find_runs(tags.codes, roles, of_tags, lengths, runs)
    row, class_, start, end, first, last = runs[:, :count]
    is_span = np.ones(count, bool)
    if scheme == "iob2":
        is_span = first == _BEGIN
    elif scheme != "lenient":
        is_span = (first == _SINGLE) | (first == _BEGIN) & (last == _END)
    place = np.column_stack([start[is_span], end[is_span]]).astype(np.int64)
    return Decoded(row[is_span], Coded.of(class_[is_span], names), place, row[~is_span])


@loop(microseconds=0.6)
def _find_runs(codes: Array, roles: Array, classes: Array, lengths: Array, runs: Array) -> int:
    """List each run of tags with its row, class, start and end, and its first and last role."""
    count = offset = 0
    for row in range(len(lengths)):
        is_open = False
        for token in range(lengths[row]):
            code = codes[offset + token]
            role, class_ = roles[code], classes[code]
            if role != _OUTSIDE:
                goes_on = is_open and _INSIDE <= role <= _END
                if not (goes_on and class_ == runs[1, count - 1]):
                    runs[0, count], runs[1, count] = row, class_
                    runs[2, count], runs[4, count] = token, role
                    count += 1
                runs[3, count - 1], runs[5, count - 1] = token + 1, role
            is_open = _BEGIN <= role <= _INSIDE
        offset += lengths[row]
    return count


def _role(tag: str | None) -> int:
    return _ROLES.get((tag or "O")[0], _OUTSIDE)
