"""report.html: one file that works offline."""

from html import escape

import polars as pl

from pr_metrics.result import Result


def page(result: Result, history: pl.DataFrame) -> str:
    """The page of one run. `history` has the overall values of this and earlier runs."""
    reasons = "".join(f"<li>{escape(text)}</li>" for text in result.failures[:50])
    return (
        f'<!doctype html><meta charset="utf-8"><title>{escape(result.manifest["name"])}</title>'
        f"<h1>{escape(result.verdict)}</h1><ul>{reasons}</ul>"
    )
