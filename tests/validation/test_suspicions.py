"""Each sign of a bad evaluation is a warning, which the config can make an error or silence."""

import polars as pl
import pytest
from cases import evaluate, findings, write

LABEL = [1, 1, 1, 0, 0, 0]
SCORE = [0.9, 0.8, 0.4, 0.6, 0.2, 0.1]
MULTI = {"task": "multiclass"}
CASES = {
    "no_common_class": ({"label": ["cat", "dog"], "prediction": [0, 1]}, MULTI),
    "similar_classes": ({"label": ["cat", "Cat "], "prediction": ["cat", "cat"]}, MULTI),
    "missing_value_as_class": ({"label": ["cat", "NA"], "prediction": ["cat", "cat"]}, MULTI),
    "positive_label_absent": (
        {"label": ["ok", "ok"], "score": [0.1, 0.7]},
        {"positive_label": "fraud"},
    ),
    "scores_outside_thresholds": (
        {"label": LABEL, "score": [s * 100 for s in SCORE]},
        {"thresholds": [0.5]},
    ),
    "constant_scores": ({"label": LABEL, "score": [0.3] * 6}, {}),
    "score_equals_label": ({"label": LABEL, "score": LABEL}, {}),
    "inverted_scores": ({"label": LABEL, "score": SCORE[::-1]}, {}),
    "probabilities_do_not_sum": (
        {"label": ["a", "b"], "scores": [[0.5, 0.1], [0.2, 0.8]]},
        MULTI | {"classes": ["a", "b"]},
    ),
    "unused_decide_at": ({"label": LABEL, "score": SCORE, "prediction": LABEL}, {"decide_at": 0.3}),
    "ignored_class_absent": (
        {"label": ["a"], "prediction": ["a"]},
        MULTI | {"ignore_classes": ["z"]},
    ),
}


@pytest.mark.parametrize("check", CASES)
def test_a_sign_warns_fails_or_is_silent(check):
    table, keys = CASES[check]
    assert evaluate(table, **keys).validation.select("check", "severity").rows() == [
        (check, "warning")
    ]
    assert findings(table, **keys, checks={check: "error"})["check"].to_list() == [check]
    assert evaluate(table, **keys, checks={check: "off"}).validation.is_empty()


def test_sound_data_raises_none():
    assert evaluate({"label": LABEL, "score": SCORE}).validation.is_empty()


@pytest.mark.parametrize("output", [{"score": SCORE}, {"prediction": [1, 1, 0, 1, 0, 0]}])
def test_a_partition_that_came_twice(tmp_path, output):
    ((role, values),) = output.items()
    write(tmp_path / "day=1/a.parquet", {"label": LABEL} | output)
    write(tmp_path / "day=2/a.parquet", {"label": LABEL, role: [*values[1:], 1]})
    copy = write(tmp_path / "day=3/a.parquet", {"label": LABEL} | output)
    found = evaluate(tmp_path, columns={"label": "label", role: role}, slices=["day"]).validation
    assert found.select("check", "file").rows() == [("duplicate_partition", copy)]


def test_a_misspelt_positive_label_cannot_be_silenced():
    table = {"label": ["fraud", "ok"], "score": [0.9, 0.1]}
    found = findings(table, positive_label="Fraud", checks={"positive_label_absent": "off"})
    assert "Did you mean 'fraud'" in found["message"].item()


def test_a_misspelt_weighted_class_is_invalid():
    table = {"label": ["fraud", "ok"], "score": [0.9, 0.1]}
    assert (
        "Did you mean 'ok'"
        in findings(table, positive_label="fraud", class_weights={"OK": 9})["message"].item()
    )


def test_a_file_of_no_bytes_is_invalid_unless_its_engine_finished(tmp_path):
    write(tmp_path / "day=1/a.csv", {"label": LABEL, "score": SCORE})
    (tmp_path / "day=1/b.csv").touch()
    keys = {"columns": {"label": "label", "score": "score"}}
    assert findings(tmp_path, **keys)["check"].to_list() == ["empty_file"]
    assert evaluate(tmp_path, **keys, checks={"empty_file": "off"}).validation.is_empty()
    (tmp_path / "_SUCCESS").touch()
    assert evaluate(tmp_path, **keys).validation["check"].to_list() == ["empty_file"]


@pytest.mark.parametrize("content", ["", "id,lab"])
def test_a_file_of_labels_that_broke_off_is_invalid(tmp_path, content):
    (tmp_path / "a.csv").write_text("id,label\n1,1")
    scored = pl.DataFrame({"id": [1, 2], "score": [0.9, 0.1]})
    keys = {"datasets": {"data": {"table": scored, "truth": tmp_path}}, "unlabelled": 0}
    assert evaluate(scored, columns={"label": "label"}, **keys).passed
    (tmp_path / "b.csv").write_text(content)
    found = findings(scored, columns={"label": "label"}, **keys)
    assert found.select("check", "file").rows() == [("empty_file", str(tmp_path / "b.csv"))]


def test_probabilities_that_are_cut_at_a_percentage_are_suspect():
    found = evaluate({"label": LABEL, "score": SCORE}, decide_at=50).validation
    assert found["check"].to_list() == ["scores_outside_thresholds"]
