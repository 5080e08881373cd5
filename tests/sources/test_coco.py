"""COCO's results are parsed in pieces, and read the same wherever they are cut."""

import json

import pytest

from pr_metrics.config.reading import ReadOptions
from pr_metrics.errors import UnreadableError
from pr_metrics.sources import coco
from pr_metrics.sources.source import Source

RESULTS = [
    {"image_id": n, "category_id": n % 3, "bbox": [n, 0.5, 2, 3], "score": n / 50}
    for n in range(50)
]


def read(tmp_path, text):
    (file := tmp_path / "results.json").write_text(text)
    source, wanted = Source(str(file), "coco", len(text), ""), ["image", "score"]
    (table,) = coco.read(source, ReadOptions(), wanted, ["score"])
    return [(int(image), float(score), row) for image, score, row in table.rows()]


@pytest.mark.parametrize("piece", [7, 100, 333, 2**20])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("more", [{}, {"note": "a}, {b"}, {"parts": [{"a": 1}, {"a": 2}]}])
def test_each_result_is_read_once_and_in_order(piece, indent, more, tmp_path, monkeypatch):
    monkeypatch.setattr(coco, "_PIECE_BYTES", piece)
    found = read(tmp_path, json.dumps([more | one for one in RESULTS], indent=indent))
    assert found == [(n, n / 50, n + 1) for n in range(50)]


@pytest.mark.parametrize("harm", [lambda text: text[:-30], lambda text: text + text])
def test_a_file_that_is_cut_short_or_stands_twice_is_refused(harm, tmp_path, monkeypatch):
    monkeypatch.setattr(coco, "_PIECE_BYTES", 333)
    with pytest.raises(UnreadableError, match="not one whole JSON value"):
        read(tmp_path, harm(json.dumps(RESULTS)))
