"""report.html: one file that works offline."""

from html import escape
from importlib.util import find_spec
from pathlib import Path
from string import Template

import polars as pl

from pr_metrics.render import page_text
from pr_metrics.render.page_data import page_data
from pr_metrics.result import Result

MOST_BYTES = 4_800_000

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("elements", "run", "charts", "explorer", "classes", "slices", "others", "trend", "main")


def page(result: Result, history: pl.DataFrame) -> str:
    """The page of one run. `history` has the overall values of this and earlier runs."""
    has_charts = result.metrics.height or history["value"].count()
    parts = {
        "title": escape(page_text.title(result)),
        "style": _asset("report.css"),
        "header": page_text.header(result),
        "verdict": page_text.verdict(result),
        "gates": page_text.gates(result),
        "validation": page_text.validation(result),
        "library": _chart_library() if has_charts else "",
        "script": "\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
    }
    template = Template(_asset("report.html"))
    # The budgets count rows. Where long names make those too large, fewer rows are taken.
    for share in (1, 1 / 2, 1 / 4, 1 / 16, 1 / 256):
        data, left_out = page_data(result, history, share)
        text = template.substitute(parts, data=data, about=page_text.about(result, left_out))
        if len(text.encode()) <= MOST_BYTES:
            break
    return text


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _chart_library() -> str:
    """BokehJS with its licence. Importing bokeh would take longer than the whole evaluation."""
    spec = find_spec("bokeh")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("report.html needs bokeh. Run: pip install bokeh")
    folder = Path(spec.origin).parent / "server" / "static" / "js"
    names = ("bokeh.min.js", "bokeh-api.min.js")
    return "\n".join((folder / name).read_bytes().decode() for name in names)
