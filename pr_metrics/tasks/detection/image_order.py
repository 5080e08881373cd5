"""Orders images by their ids, which decides ties of scores, though the cache holds no id.

Within one partition an image's rank is enough. Only where equal scores meet across partitions
are the images of the prediction files read again.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import polars as pl

from pr_metrics.columns.ids import as_ids, concealed, same_kind
from pr_metrics.config.plan import Plan
from pr_metrics.passes.sharing import Sharing
from pr_metrics.plumbing.arrays import Array
from pr_metrics.plumbing.sorting import in_order, numbered
from pr_metrics.rows.arrival import Part, key_batches
from pr_metrics.rows.reader import TaskReader
from pr_metrics.sources.source import Source

_ID = "id"


def local_ranks(ids: pl.Series) -> Array:
    """Number a partition's sorted ids. The upper half of each number tells the set of ids."""
    of_set = int(np.bitwise_xor.reduce(concealed(ids).to_numpy())) & 0x7FFFFFFF
    return of_set << 32 | np.arange(len(ids), dtype=np.int64)


def partition_of(ranks: Array) -> Array:
    return ranks >> 32


class ImageOrder:
    """The ranks of the images of all partitions together."""

    def __init__(self, plan: Plan, parts: Sequence[Part], sharing: Sharing) -> None:
        sources = [source for part in parts for source in part.sources if not source.is_stand_in]
        found = sharing.each(partial(_images_in, plan, parts[0].reader), sources)
        self._known, self._ranks = in_order(concealed(_distinct(found)[_ID].sort()).to_numpy())

    def ranks(self, images: Array) -> Array:
        """Look up concealed ids. An image without predictions is in no tie, so any rank will do."""
        distinct, places = numbered(images)
        return self._ranks.take(self._known.searchsorted(distinct), mode="clip").take(places)


def _images_in(plan: Plan, reader: TaskReader, source: Source) -> pl.DataFrame:
    name = plan.columns.image or ""
    return _distinct(
        as_ids(frame[name]).drop_nulls().unique().to_frame(_ID)
        for _, frame in key_batches(plan, Part(reader, (source,)), [name])
    )


def _distinct(found: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(same_kind([pl.DataFrame(schema={_ID: pl.Int64}), *found], _ID)).unique()
