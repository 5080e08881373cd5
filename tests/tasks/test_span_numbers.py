"""The numbers of the spans task, against conlleval's, seqeval's and a plain matcher's."""

import numpy as np
import polars as pl
import pytest
from cases import assert_same_reports, evaluate, prf, row, write
from pytest import approx
from seqeval import scheme as schemes
from seqeval.metrics import classification_report
from span_cases import PREFIXES, cells_by_hand, random_offsets, random_tags, span

import pr_metrics


def cells(table, owner, **keys):
    found = row(table, owner, **keys)
    return found["tp"], found["fp"], found["fn"]


def test_the_published_values_of_conlleval(shared_data):
    dataset = {"path": str(shared_data / "conll/chunks.txt"), "format": "conll"}
    config = {"task": "spans", "datasets": {"chunks": dataset}}
    metrics = pr_metrics.evaluate(config).metrics
    assert cells(metrics, "micro") == (371, 539 - 371, 459 - 371)
    for owner, expected in {
        "micro": (0.6883, 0.8083, 0.7435),
        "NP": (0.6498, 0.7863, 0.7116),
        "VP": (0.69, 0.7931, 0.738),
        "ADJP": (0, 0, 0),
        "macro": (0.5488, 0.5878, 0.554),
    }.items():
        assert prf(metrics, owner) == approx(expected, abs=5e-5)
    strict = pr_metrics.evaluate(config | {"scheme": "iob2"}).metrics
    assert prf(strict, "micro") == approx((0.7077, 0.7015, 0.7046), abs=5e-5)
    assert (metrics["tn"].null_count(), metrics["rows"][0]) == (metrics.height, 40)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scheme", PREFIXES)
def test_every_scheme_agrees_with_seqeval(scheme, seed, both_ways):
    table = random_tags(seed, scheme)
    metrics = evaluate(table, "spans", scheme=scheme, slices=["source"]).metrics
    strict = {} if scheme == "lenient" else {"mode": "strict"}
    strict |= {"scheme": getattr(schemes, scheme.upper(), None)}
    for name, rows in {"overall": table, "source=mail": table.filter(source="mail")}.items():
        sides = rows["label"].to_list(), rows["prediction"].to_list()
        report = classification_report(*sides, output_dict=True, zero_division=0, **strict)
        for owner, theirs in report.items():
            ours = row(metrics, owner.removesuffix(" avg"), slice=name)
            assert [ours[key] or 0 for key in ("precision", "recall", "f1", "support")] == approx(
                list(theirs.values())
            )


def test_lenient_reads_last_and_unit_as_end_and_single():
    bilou = random_tags(0, "bilou")
    renamed = pl.element().str.replace("^L-", "E-").str.replace("^U-", "S-")
    iobes = bilou.with_columns(pl.col("label", "prediction").list.eval(renamed))
    assert_same_reports(evaluate(bilou, "spans"), evaluate(iobes, "spans"))


@pytest.mark.parametrize("iou", [1, 0.75, 0.5, 0.1])
def test_offsets_agree_with_matching_again_at_each_threshold(iou, both_ways):
    table = random_offsets(1)
    metrics = evaluate(table, "spans", iou=iou, decide_at=0.6).metrics
    for threshold, least in ((None, 0.6), (0.0, 0), (0.4, 0.4), (0.71, 0.71), (1.0, 1)):
        expected = tuple(cells_by_hand(table, iou, least).sum(axis=0))
        assert cells(metrics, "micro", threshold=threshold) == expected


def test_low_scores_may_be_the_sure_ones():
    table = random_offsets(2)
    item = pl.element().struct.with_fields(score=-pl.field("score"))
    turned = table.with_columns(pl.col("prediction").list.eval(item))
    metrics = evaluate(
        turned, "spans", iou=0.5, rule="<=", thresholds=[-0.5], decide_at=-0.7
    ).metrics
    for threshold, least in ((None, 0.7), (-0.5, 0.5)):
        expected = tuple(cells_by_hand(table, 0.5, least).sum(axis=0))
        assert cells(metrics, "micro", threshold=threshold) == expected


def test_each_class_may_have_its_own_threshold():
    table, cuts = random_offsets(3), {"LOC": 0.4, "ORG": 0.7, "PER": 0.9}
    result = evaluate(table, "spans", decide_at=cuts, operating_points=[{"best": "f1"}])
    for name, cut in cuts.items():
        assert cells(result.metrics, name) == cells(result.metrics, name, threshold=cut)
    assert result.manifest["datasets"]["data"]["decide_at"] == {"model": cuts}
    best = result.operating_points.filter(average="micro")["value"].item()
    assert best == result.metrics.filter(average="micro").drop_nulls("threshold")["f1"].max()


def test_a_span_that_starts_inside_is_one_only_when_lenient():
    table = {
        "label": [["B-PER", "I-PER", "O", "B-LOC"]],
        "prediction": [["I-PER", "I-PER", "O", "B-LOC"]],
    }
    assert prf(evaluate(table, "spans").metrics, "micro")[:2] == (1, 1)
    assert prf(evaluate(table, "spans", scheme="iob2").metrics, "micro")[:2] == (1, 0.5)


def test_a_span_that_fits_no_token_is_a_false_alarm():
    table = {
        "label": [[span(0, 3, "PER")]],
        "prediction": [[span(0, 3, "PER"), span(9, 12, "LOC")]],
    }
    metrics = evaluate(table, "spans").metrics
    assert (prf(metrics, "micro")[:2], row(metrics, "PER")["precision"]) == ((0.5, 1), 1)
    assert metrics["threshold"].null_count() == metrics.height


def test_each_mistake_has_one_kind_and_is_shown_in_its_text():
    text = "Ann Lee met Acme in Oslo on Monday"
    table = {
        "text": [text],
        "label": [
            [span(0, 7, "PER"), span(12, 16, "ORG"), span(20, 24, "LOC"), span(28, 34, "DAY")]
        ],
        "prediction": [
            [
                span(0, 3, "PER", 0.9),
                span(12, 16, "PER", 0.8),
                span(20, 24, "LOC", 0.7),
                span(20, 24, "LOC", 0.6),
                span(8, 11, "ORG", 0.5),
            ]
        ],
    }
    result = evaluate(table, "spans", columns={"text": "text"})
    assert result.mistakes.select("class", "kind", "fp", "fn").rows() == [
        ("DAY", "missed", 0, 1),
        ("LOC", "duplicate", 1, 0),
        ("ORG", "wrong_class", 0, 1),
        ("ORG", "spurious", 1, 0),
        ("PER", "wrong_class", 1, 0),
        ("PER", "wrong_boundary", 1, 1),
    ]
    shown = {one["kind"]: one for one in result.errors.to_dicts()}
    assert shown["wrong_boundary"]["true_text"] == ["", "Ann Lee", text[7:]]
    assert shown["wrong_boundary"]["predicted_text"] == ["", "Ann", text[3:]]
    assert [shown["wrong_class"][key] for key in ("label", "prediction", "score")] == [
        "ORG",
        "PER",
        0.8,
    ]
    assert (shown["missed"]["true_place"], shown["missed"]["predicted_place"]) == ([28, 34], None)
    assert (shown["spurious"]["label"], shown["duplicate"]["score"]) == (None, 0.6)


def test_the_kinds_add_up_to_the_false_alarms_and_misses():
    result = evaluate(random_offsets(4), "spans", iou=0.6, decide_at=0.5, slices=["source"])
    sums = result.mistakes.group_by("slice", "class").agg(pl.sum("fp", "fn"))
    decided = result.metrics.filter(pl.col("threshold").is_null()).drop_nulls("class")
    assert set(sums.rows()) == set(decided.select(sums.columns).rows())


def f1_of(sums):
    return 2 * sums[..., 0] / (2 * sums[..., 0] + sums[..., 1] + sums[..., 2])


def test_intervals_take_the_text_as_their_unit():
    # Repeating each text's spans adds no information, so it must not narrow the interval.
    table = random_offsets(5, texts=400)
    moved = pl.element().struct.with_fields(pl.field(["start", "end"]) + 50)
    both = [pl.concat_list(name, pl.col(name).list.eval(moved)) for name in ("label", "prediction")]
    draws = np.random.default_rng(0).integers(0, 400, (4000, 400))
    low, high = np.quantile(f1_of(cells_by_hand(table)[draws].sum(axis=1)), [0.025, 0.975])
    for rows in (table, table.with_columns(both)):
        ours = row(evaluate(rows, "spans").metrics, "micro")
        assert 0.95 < (ours["f1_high"] - ours["f1_low"]) / (high - low) < 1.2
    assert row(evaluate(table, "spans").metrics, "micro", threshold=0.5)["f1_low"] is None


def test_a_group_of_texts_is_one_unit():
    table = random_offsets(6).with_columns(document="id").drop("id")
    once = row(evaluate(table, "spans").metrics, "macro")
    thrice = pl.concat([table] * 3)
    grouped = evaluate(thrice, "spans", columns={"group": "document"}, explain=["source"])
    assert row(grouped.metrics, "macro")["f1_low"] == approx(once["f1_low"])
    assert row(evaluate(thrice, "spans").metrics, "macro")["f1_low"] > once["f1_low"] + 0.01


def test_two_models_are_paired_by_text_in_any_layout(tmp_path):
    old, new = (random_offsets(seed, 400, keeps, 9) for seed, keeps in ((1, 0.85), (2, 0.7)))
    gates = [{"metric": "f1", "average": "micro", "max_drop": 0.01, "evidence": "to_fail"}]
    keys = {"baseline": "old", "gates": gates}
    models = {"old": {"prediction": "prediction"}, "new": {"prediction": "other"}}
    wide = evaluate(old.with_columns(other=new["prediction"]), "spans", models=models, **keys)
    for name, table in {"old": old, "new": new.reverse()}.items():
        write(tmp_path / f"{name}.parquet", table)
    columns = {name: name for name in ("id", "label", "prediction")}
    apart = evaluate(str(tmp_path / "{model}.parquet"), "spans", columns=columns, **keys)
    draws = np.random.default_rng(0).integers(0, 400, (4000, 400))
    before, after = (f1_of(cells_by_hand(one)[draws].sum(axis=1)) for one in (old, new))
    for result in (wide, apart):
        ours = row(result.comparison, "micro", metric="f1")
        assert (ours["test"], result.passed) == ("paired", False)
        ends = [ours["difference_low"], ours["difference_high"]]
        assert ends == approx(np.quantile(after - before, [0.025, 0.975]), abs=0.004)


def test_the_search_names_the_weak_source():
    good, bad = random_offsets(7, 300, 0.95), random_offsets(8, 100, 0.3)
    table = pl.concat([good, bad.with_columns(source=pl.lit("scan"))]).drop("id")
    weak = evaluate(table, "spans", explain=["source"]).weak_slices.filter(metric="recall")
    right, _, missed = cells_by_hand(bad).sum(axis=0)
    assert weak.select("slice", "value").rows() == [
        ("source=scan", approx(right / (right + missed)))
    ]
