"""Text columns that keep a Parquet file's dictionary, which is six times as fast as coding anew.

Such a column is a struct of its codes, whose one field is named for the values. So it can be
sliced and filtered with its frame, and frames with other values have another schema. An Enum
would do the same, but polars checks every code on making one, which takes as long as decoding.
"""

import json
from typing import Any

import numpy as np
import polars as pl

_MARK = "\0dictionary"


def from_arrow(name: str, column: Any) -> pl.Series:
    """From a chunked array of dictionaries."""
    chunks = column.unify_dictionaries().chunks
    values = chunks[0].dictionary.to_pylist()
    indices = [chunk.indices for chunk in chunks]
    if column.null_count:
        indices = [chunk.fill_null(len(values)) for chunk in indices]
        values.append(None)
    dtype = np.min_scalar_type(len(values))
    codes = np.concatenate([chunk.to_numpy() for chunk in indices], dtype=dtype, casting="unsafe")
    return pl.DataFrame({_MARK + json.dumps(values): codes}).to_struct(name)


def is_dictionary(column: pl.Series) -> bool:
    dtype = column.dtype
    return isinstance(dtype, pl.Struct) and any(one.name.startswith(_MARK) for one in dtype.fields)


def codes_and_values(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Some of the values may not occur."""
    (codes,) = column.struct.unnest()
    return codes, pl.Series(column.name, json.loads(codes.name.removeprefix(_MARK)), pl.String)


def spelt_out(column: pl.Series) -> pl.Series:
    """Any other column stays as it is."""
    if not is_dictionary(column):
        return column
    codes, values = codes_and_values(column)
    return values.gather(codes)
