"""The part of the config that says how files are spelt."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Format = Literal[
    "parquet", "ipc", "csv", "ndjson", "excel", "delta", "iceberg", "trec", "conll", "coco"
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class ReadOptions(Section):
    """Settles what a text file or a workbook leaves ambiguous."""

    separator: str | None = Field(None, min_length=1, max_length=1)
    """The character between CSV fields."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    encoding: str = "utf-8"
    """The text encoding, such as cp1252 or utf-16."""
    header_row: int | None = Field(None, ge=1)
    """The line or sheet row that holds the column names, counted from 1."""
    names: tuple[str, ...] = ()
    """The column names of a CSV file that has no header."""
    escape: str | None = Field(None, min_length=1, max_length=1)
    """The character before a quote within a CSV field, such as Spark's backslash."""
    null_values: tuple[str, ...] = ()
    """Texts that stand for a missing value, besides the empty cell."""
    date_format: str | None = None
    """How times are spelt, such as %d/%m/%Y."""
    sheet: str | None = None
    """The sheet of a workbook that has several."""
    rows: str | None = Field(None, min_length=1)
    """The key, or the path of keys, under which one JSON object holds its rows."""
    list_separator: str | None = Field(None, min_length=1)
    """What parts the classes within a cell, such as a space."""
