"""The parts of the page that need no script: the verdict, the gates and validation's findings."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import polars as pl

from pr_metrics.result import STATUSES, Result

Row = Mapping[str, Any]

_MARKS = {
    "passed": "✓",
    "failed": "✕",
    "invalid": "!",
    "warned": "!",
    "inconclusive": "?",
    "skipped": "\N{EN DASH}",
    "error": "✕",
    "warning": "!",
    "info": "i",
}
_LIMITS = {"min": "≥", "max": "≤", "max_drop": "drop ≤", "max_relative_drop": "relative drop ≤"}
_MOST_REASONS = 4
_MOST_GATES = 100
_MOST_CHECKS = 300
_MOST_FINDINGS = 50


def title(result: Result) -> str:
    return f"{result.manifest['name'][:120]}: {_outcome(result)[1].lower()}"


def header(result: Result) -> str:
    manifest = result.manifest
    facts = [f"{manifest['config']['task'].capitalize()} task", f"as of {manifest['as_of']}"]
    if manifest["status"] != "invalid":
        facts.insert(1, _counted(manifest["rows"], "row"))
    return f"<h1>{_text(manifest['name'], 120)}</h1><p class=quiet>{' · '.join(facts)}</p>"


def verdict(result: Result) -> str:
    kind, word = _outcome(result)
    checks = _worst_first(result.gates)
    if kind == "invalid":
        errors = result.validation.filter(pl.col("severity") == "error")
        lead = f"The data has {_counted(errors.height, 'problem')}, so nothing was measured."
        reasons = [_finding(row) for row in errors.head(_MOST_REASONS).iter_rows(named=True)]
        more, place = errors.height - len(reasons), "validation"
    else:
        lead = _tally(checks) if checks.height else "The data is valid, and nothing was judged."
        open_checks = checks.filter(~pl.col("status").is_in(["passed", "skipped"]))
        # One check of each gate comes before the second of any.
        turn = pl.int_range(pl.len()).over("gate", "status")
        first = open_checks.sort("order", turn, maintain_order=True).head(_MOST_REASONS)
        reasons = [
            f"{_badge(row['status']) if row['status'] != kind else ''} "
            f"<b>{_text(row['gate'], 120)}</b>: {_text(row['reason'])}"
            for row in first.iter_rows(named=True)
        ]
        more, place = open_checks.height - len(reasons), "gates"
    reasons += [f"<a href=#{place}>and {more:,} more</a>"] * bool(more)
    cautions = []
    if aside := result.manifest["rows_set_aside"]:
        cautions.append(f"{_counted(aside, 'bad row')} set aside")
    if warnings := (result.validation["severity"] == "warning").sum():
        cautions.append(f"{_counted(int(warnings), 'warning')} about the data")
    caution = f" <a href=#validation>Note: {' and '.join(cautions)}.</a>" if cautions else ""
    return (
        f'<section id=verdict class="verdict {kind}">'
        f"<span class=mark aria-hidden=true>{_MARKS[kind]}</span>"
        f"<div><h2>{word}</h2><p>{lead}{caution}</p>{_list(reasons)}</div></section>"
    )


def gates(result: Result) -> str:
    checks = _worst_first(result.gates)
    if checks.is_empty():
        return ""
    count = checks["gate"].n_unique()
    groups = checks.filter(
        pl.col("gate").is_in(checks["gate"].unique(maintain_order=True).head(_MOST_GATES).implode())
    ).partition_by("gate")
    most = min(50, _MOST_CHECKS // len(groups))
    shown = "".join(_gate(group, most, is_open=place < 3) for place, group in enumerate(groups))
    rest = _rest(len(groups), count, "gates", "gates")
    return f"<section id=gates><h2>Gates</h2><div class=card>{shown}</div>{rest}</section>"


def validation(result: Result) -> str:
    order = pl.col("severity").cast(pl.Enum(["error", "warning", "info"]))
    findings = result.validation.sort(order, maintain_order=True)
    items = []
    for row in findings.head(_MOST_FINDINGS).iter_rows(named=True):
        facts = [f"dataset {row['dataset']}", row["file"], f"check {row['check']}"]
        facts += [f"{row['failures']:,} in all"] if (row["failures"] or 0) > 1 else []
        examples = "; ".join(_text(one, 120) for one in (row["examples"] or [])[:5])
        items.append(
            f"<li>{_badge(row['severity'])}<div><p>{_finding(row)}</p>"
            + (f"<p>Found: {examples}</p>" if examples else "")
            + f"<p class=quiet>{' · '.join(_text(fact, 300) for fact in facts if fact)}</p></div>"
        )
    body = f"<ul class=findings>{''.join(items)}</ul>" if items else ""
    clean = f"<p>{_badge('passed')} Every row was checked, and nothing was found.</p>"
    rest = _rest(len(items), findings.height, "findings", "validation")
    if aside := result.manifest["rows_set_aside"]:
        rest += f"<p>{_counted(aside, 'row')} set aside: see <code>set_aside.parquet</code>.</p>"
    return (
        f"<section id=validation><h2>Validation</h2><div class=card>{body or clean}</div>"
        f"{rest}</section>"
    )


def about(result: Result, left_out: Sequence[str]) -> str:
    manifest = result.manifest
    facts = {"Run": manifest["run_id"], "Made": manifest["created"]}
    for name, dataset in list(manifest["datasets"].items())[:20]:
        sizes = [_counted(dataset["rows"], "row"), _counted(dataset["files"], "file")]
        for key, what in (("rows_unlabelled", "no label yet"), ("rows_null_label", "a null label")):
            sizes += [f"{dataset[key]:,} with {what}"] if dataset.get(key) else []
        sizes += [" to ".join(map(str, dataset["window"]))] if dataset.get("window") else []
        facts[f"Dataset {name}"] = ", ".join(sizes)
    facts["Versions"] = ", ".join(f"{name} {at}" for name, at in manifest["versions"].items())
    terms = "".join(f"<dt>{_text(key, 120)}<dd>{_text(value)}" for key, value in facts.items())
    omitted = ""
    if left_out:
        omitted = (
            "<h3>What this page leaves out</h3>"
            f"<div id=left-out>{_list(map(escape, left_out))}</div>"
            "<p class=quiet>The Parquet files beside it hold everything.</p>"
        )
    return (
        f"<section id=about><h2>About this run</h2><div class=card><dl>{terms}</dl>{omitted}"
        "</div></section>"
    )


def _outcome(result: Result) -> tuple[str, str]:
    """A run without gates is not shown as a success."""
    status = result.manifest["status"]
    if status == "passed" and result.gates.is_empty():
        return "skipped", "No gates are set"
    return status, "Invalid data" if status == "invalid" else status.capitalize()


def _worst_first(checks: pl.DataFrame) -> pl.DataFrame:
    order = pl.col("status").cast(pl.Enum(STATUSES)).to_physical()
    beyond = pl.when(kind="min").then(pl.col("value")).when(kind="max").then(-pl.col("value"))
    worse = beyond.otherwise(-(pl.col("value") - pl.col("baseline_value")).abs())
    gate = pl.col("place").min().over("gate")
    placed = checks.with_row_index("place").with_columns(order=order)
    return placed.sort("order", gate, worse, maintain_order=True)


def _tally(checks: pl.DataFrame) -> str:
    counts = dict(checks["status"].value_counts().rows())
    if list(counts) == ["passed"]:
        return (
            "The one check passed."
            if checks.height == 1
            else f"All {checks.height:,} checks passed."
        )
    each = ", ".join(f"{counts[name]:,} {name}" for name in STATUSES if name in counts)
    return f"{_counted(checks.height, 'check')}: {each}."


def _gate(checks: pl.DataFrame, most: int, is_open: bool) -> str:
    statuses = checks["status"].unique(maintain_order=True).to_list()
    status = next((one for one in statuses if one != "skipped"), "skipped")
    rows = checks.head(most).to_dicts()
    named = [key for key in ("dataset", "model") if checks[key].n_unique() > 1]
    first = rows[0]
    gist = _tally(checks) if checks.height > 1 else f"{_measured(first)}, needs {_limit(first)}"
    lines = "".join(
        f"<tr><td>{_badge(row['status'])}<th scope=row>{_subject(row, named)}"
        + (f"<p class=quiet>{_text(row['reason'])}</p>" if row["reason"] else "")
        + f"<td class=number>{_value(row)}<td class=number>{_limit(row)}"
        for row in rows
    )
    return (
        f"<details class=gate{' open' * (is_open and status != 'passed')}><summary>{_badge(status)}"
        f"<b>{_text(first['gate'], 120)}</b><span class=quiet>{gist}</span></summary>"
        "<div class=scroll><table><thead><tr><th>Status<th>Check<th class=number>Value"
        f"<th class=number>Limit<tbody>{lines}</table></div>"
        f"{_rest(len(rows), checks.height, 'checks, the worst first', 'gates')}</details>"
    )


def _subject(row: Row, named: Iterable[str]) -> str:
    parts = [" ".join(filter(None, (row["average"], row["metric"])))]
    keys = ("class", "threshold", "k", "tolerance", "method", *named)
    parts += [f"{key} {row[key]}" for key in keys if row[key] is not None]
    parts += [row["slice"]] if row["slice"] not in (None, "overall") else []
    return " · ".join(_text(part, 120) for part in parts)


def _measured(row: Row) -> str:
    return f"{_text(row['metric'])} {_value(row)}"


def _value(row: Row) -> str:
    value, before = row["value"], row["baseline_value"]
    if value is None:
        return "undefined"
    # Enough digits to tell a near miss from its limit.
    gap = abs(value - (row["limit"] or 0))
    digits = next((digits for digits in range(3, 12) if gap >= 10.0**-digits), 3)
    return ("" if before is None else f"{before:.3f} → ") + f"{value:.{digits}f}"


def _limit(row: Row) -> str:
    return "" if row["limit"] is None else f"{_LIMITS.get(row['kind'], '')} {row['limit']:.12g}"


def _finding(row: Row) -> str:
    column = f"<b>Column {_text(row['column'], 120)}</b>: " if row["column"] else ""
    return column + _text(row["message"] or row["check"])


def _badge(status: str) -> str:
    return f'<span class="badge {status}"><i aria-hidden=true>{_MARKS[status]}</i>{status}</span>'


def _list(items: Iterable[str]) -> str:
    lines = "".join(f"<li>{item}" for item in items)
    return f"<ul>{lines}</ul>" if lines else ""


def _rest(shown: int, count: int, what: str, table: str) -> str:
    text = f"These are {shown:,} of {count:,} {what}. All are in <code>{table}.parquet</code>."
    return f"<p class=note>{text}</p>" if shown < count else ""


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _text(value: object, most: int = 500) -> str:
    """Text that stays text, and whose direction does not spill into its neighbours."""
    text = str(value)
    return f"<bdi>{escape(text if len(text) <= most else text[:most] + '…')}</bdi>"
