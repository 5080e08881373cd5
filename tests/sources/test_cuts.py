"""Workers share one large text file, and read it exactly as one machine does."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
from cases import assert_same_reports, evaluate, findings, row
from sklearn.metrics import average_precision_score

from pr_metrics.sources import batches

random = np.random.default_rng(0)
LABELS, SCORES = random.integers(0, 2, 240), random.random(240).round(4)
LINES = [f"r{n},{LABELS[n]},{SCORES[n]},x" for n in range(240)]
HEADER = "id,label,score,note"
KEYS = {"columns": {"id": "id", "label": "label", "score": "score"}}
KEYS |= {"metrics": ["average_precision"]}


def csv(lines=LINES, above=(), end="\n"):
    return end.join([*above, HEADER, *lines]).encode()


def changed(at, change, lines=LINES):
    return [change(line) if number in at else line for number, line in enumerate(lines)]


def objects(more=lambda _: {}):
    rows = zip(LABELS.tolist(), SCORES.tolist(), strict=True)
    return [{"id": f"r{n}", "label": a, "score": b} | more(n) for n, (a, b) in enumerate(rows)]


def ndjson(items):
    return "\n".join(map(json.dumps, items)).encode()


QUOTED = changed(range(0, 240, 2), lambda line: line[:-1] + '"one\nr9,1,0.5,""two""\nthree"')
SHARED = {
    "plain.csv": csv(),
    "title.csv": csv(above=["Nightly export of the fraud model"] * 4),
    "windows.csv": csv(end="\r\n"),
    "empty rows.csv": csv(changed(range(0, 240, 7), lambda line: f"{line}\n,,,\n")),
    "quoted line breaks.csv": csv(QUOTED),
    "decimal commas.csv": csv().replace(b",", b";").replace(b".", b","),
    "lines.ndjson": ndjson(objects()),
}
WHOLE = {
    "inches before quoted line breaks.csv": csv(changed([1], lambda line: line + '5"', QUOTED)),
    "some lines end in CR.csv": csv().replace(b"x\nr1", b"x\rr1"),
    "gzip in disguise.csv": gzip.compress(csv()),
    "array.json": json.dumps(objects(), indent=1).encode(),
}


@pytest.fixture
def spans(monkeypatch, request):
    """Lists the span of each reading of all columns, once it is called to start the cluster."""
    found, read = [], batches._read_one
    monkeypatch.setattr("pr_metrics.datasets.parts._PARTS", 6)

    def noting(source, wanted, span, categories):
        found.extend([span] * (len(wanted.columns) > 1))
        return read(source, wanted, span, categories)

    def start():
        request.getfixturevalue("three_workers")
        monkeypatch.setattr(batches, "_read_one", noting)
        return found

    return start


def saved(folder, name, content):
    (folder / name).write_bytes(content)
    return str(folder / name)


@pytest.mark.parametrize("name", [*SHARED, *WHOLE])
def test_every_row_is_counted_once_and_keeps_its_number(name, tmp_path, spans):
    path = saved(tmp_path, name, (SHARED | WHOLE)[name])
    alone, read = evaluate(path, **KEYS), spans()
    result = evaluate(path, output=tmp_path / "out", **KEYS)
    assert (None in read) == (name in WHOLE) and (name in WHOLE or len(set(read)) > 4)
    expected = average_precision_score(LABELS, SCORES)
    assert row(result.summary, 1)["average_precision"] == pytest.approx(expected, abs=1e-12)
    assert_same_reports(result, alone, ("metrics", "mistakes", "validation"))
    assert evaluate(path, output=tmp_path / "out", **KEYS).manifest["files_read"] == 0


def test_an_arrow_file_is_read_in_pieces(tmp_path, spans):
    pl.DataFrame(objects()).write_ipc(path := str(tmp_path / "rows.arrow"), compression="zstd")
    alone, read = evaluate(path, **KEYS), spans()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pr_metrics.datasets.parts._LEAST_ROWS", 1)
        assert_same_reports(evaluate(path, **KEYS), alone, ("metrics", "mistakes"))
    assert None not in read


FAULTS = {
    "bad score.csv": csv(changed([200], lambda _: "r200,1,high,x")),
    "repeated id.csv": csv([*LINES, LINES[3]]),
    "short row.csv": csv(changed([200], lambda _: "r200,1")),
    "open quote.csv": csv(changed([100], lambda line: line[:-1] + '"x')),
    "total.csv": csv([*LINES, f"Total,{LABELS.sum()},{SCORES.sum():.2f},all"]),
    "broken.ndjson": ndjson(objects()).replace(b'"r200",', b'"r200"'),
    "labels stop.ndjson": ndjson([*objects()[:100], *({"id": n, "score": 0.5} for n in range(99))]),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_as_on_one_machine(name, tmp_path, spans):
    path = saved(tmp_path, name, FAULTS[name])
    alone, _ = findings(path, **KEYS), spans()
    assert findings(path, **KEYS).equals(alone)


def test_a_decimal_comma_in_one_piece_puts_the_points_of_later_ones_in_doubt(
    tmp_path, spans, monkeypatch
):
    monkeypatch.setattr("pr_metrics.sources.lines.BLOCK_BYTES", 500)
    lines = changed([100], lambda _: 'r100,1,"0,5",x', changed([230], lambda _: "r230,1,1.000,x"))
    path = saved(tmp_path, "marks.csv", csv(lines))
    alone, _ = findings(path, **KEYS), spans()
    assert "decimals or thousands" in alone["message"].item()
    assert findings(path, **KEYS).equals(alone)


@pytest.mark.parametrize("gap", ["", "\n"], ids=["regular", "an empty line"])
def test_labels_by_position_meet_their_rows(gap, tmp_path, spans):
    scores = csv(changed([150], lambda line: line + gap)).replace(b"label", b"other")
    labels = "\n".join(["label,id", *(f"{one},r{n}" for n, one in enumerate(LABELS))]).encode()
    truth = {"path": saved(tmp_path, "labels.csv", labels), "match": "position"}
    dataset, read = {"path": saved(tmp_path, "scores.csv", scores), "truth": truth}, spans()
    result = evaluate(None, datasets={"data": dataset}, **KEYS)
    expected = average_precision_score(LABELS, SCORES)
    assert row(result.summary, 1)["average_precision"] == pytest.approx(expected, abs=1e-12)
    assert len(set(read)) > 8
