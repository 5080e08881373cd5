"""Each upgrade step of the changelog is followed, with the very keys and commands that it gives."""

import json
import os
import re
import shlex
import shutil
import tomllib
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pandera.polars as pa
import polars as pl
import pytest
import yaml
from cases import ROOT, command, config_for, evaluate, findings, row, save, write
from files import HARD, lines, micro_f1, refused, run, text
from logs import day, deliver, nightly
from packaging.requirements import Requirement
from reviews import log, reviewed

import pr_metrics
from pr_metrics.plumbing import loops

ROWS = re.findall(r"^\| (.*) \| (.*) \|$", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
STEPS = {change: step for change, step in ROWS if change != "what changes"}
FOLLOWED = set()

SCORED = {"label": "label", "score": "score"}
RECALL = {"metric": "recall", "min": 0.5}
DROP = {"metric": "recall", "max_drop": 0.02}
LAST = {"run": "last_passed", "allow_missing": True}
BOXES = {name: name for name in ("image", "label", "prediction", "box", "score")}


def step(*starts):
    """Name the steps by how their changes start. The test gets the code that the first quotes."""
    changes = [change for start in starts for change in STEPS if change.startswith(start)]
    assert len(changes) == len(starts), starts
    FOLLOWED.update(changes)
    return pytest.mark.parametrize("code", [re.findall("`(.*?)`", STEPS[changes[0]])], ids=[""])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    """No step is about the page, which takes most of a small run's time."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pr_metrics.pipeline.evaluation.page_of", lambda *_: b"")


@pytest.fixture
def follow(capsys):
    """Runs a command of the changelog, with a value for each word in capitals."""

    def run_it(line, **values):
        program, *words = shlex.split(line)
        assert program == "pr-metrics"
        return command(capsys, *(({"TEXT": "meant"} | values).get(word, word) for word in words))

    return run_it


def rows(recall, size=200, first=0, **constants):
    """So many positives, the found ones first, and as many negatives with a twentieth flagged."""
    flagged = np.r_[np.arange(size) < round(recall * size), np.arange(size) < size // 20]
    table = {"id": range(first, first + 2 * size), "label": [1] * size + [0] * size}
    table = pl.DataFrame(table | {"score": flagged * 0.8 + 0.1})
    return table.with_columns(**{name: pl.lit(value) for name, value in constants.items()})


def night(number, table, task="binary", **keys):
    """Evaluates a table as that day of a series, whose config stays in config.yaml."""
    config = config_for(table, task, **{"baseline": LAST, "gates": [DROP], "explain": []} | keys)
    return pr_metrics.evaluate(save(Path.cwd(), config), as_of=day(number))


def why_it_failed(result):
    assert result.manifest["status"] == "failed"
    return " ".join(result.failures)


def test_every_step_is_followed():
    assert set(STEPS) == FOLLOWED


@step("Data that [seems misread]")
def test_misread_data(code, follow):
    table = {"label": ["spam", "Spam", "ham"], "prediction": ["spam", "spam", "ham"]}
    config = config_for(table, "multiclass")
    done = follow(code[0], CONFIG=save(Path.cwd(), config))
    assert done.code == 3 and f"Set {code[1]}" in done.err
    assert follow(code[0], CONFIG=save(Path.cwd(), config | {code[1]: ["spam", "ham"]})).code == 0


@step("Boxes that all look like two corners")
def test_boxes_as_corners(code):
    corners = [[at, at, at + 30, at + 40] for at in range(1, 31)]
    true = pl.DataFrame({"image": range(30), "box": corners, "label": "car"})
    given = true.select("image", "box", prediction="label", score=(1 + pl.col("image")) / 40)
    data = {"table": given, "truth": true}
    refused("box_format", "detection", data, BOXES)
    assert micro_f1(run("detection", data, BOXES, **yaml.safe_load(code[0]))) == 1


@step("Labels that depend on")
def test_selective_labels(code):
    table = reviewed(log(), 0.4).drop("chance")
    assert findings(table, null_label="skip")["check"].to_list() == ["selective_labels"]
    found = row(evaluate(table, **yaml.safe_load(code[0])).metrics, 1)
    assert found["recall_low"] < row(evaluate(log()).metrics, 1)["recall"] < found["recall_high"]


@step("Multilabel lists that mostly repeat")
def test_tags_as_multilabel(code):
    tags = ["B-PER", "O", "O", "O"]
    data = lines("a.jsonl", [{"label": tags, "prediction": tags}] * 8)
    refused(code[0], "multilabel", data, HARD)
    assert micro_f1(run(yaml.safe_load(code[0])["task"], data, HARD)) == 1


@step("A missing shard")
@pytest.mark.parametrize(
    "names", [["p-0-of-2.parquet", "p-1-of-2.parquet"], ["c=DE/p.parquet", "c=FR/p.parquet"]]
)
def test_missing_files(code, names):
    if "=" in names[0]:
        entries = [json.dumps({"path": f"file:///log/{name}", "action": "add"}) for name in names]
        text("log/_spark_metadata/0", "\n".join(["v1", *entries]))
    write(Path("log", names[0]), rows(0.9))
    refused("shards|all of its partition", "binary", "log", SCORED)
    write(Path("log", names[1]), rows(0.7))
    assert row(run("binary", "log", SCORED).metrics, 1)["recall"] == 0.8


@step("A check fails on a [doubt]")
def test_a_doubt(code):
    inverted, gates = rows(0.9).with_columns(score=1 - pl.col("score")), [RECALL | {"min": 0}]
    assert "inverted_scores" in why_it_failed(evaluate(inverted, gates=gates))
    for setting in code:
        keys = yaml.safe_load(setting.replace("NAME", "inverted_scores"))
        assert evaluate(inverted, gates=gates, **keys).passed


@step("Labels without a prediction")
def test_a_truth_with_more_rows(code):
    truth = pl.concat([rows(0.9), rows(0.9, first=400)]).select("id", "label")
    given = "binary", {"table": rows(0.9).drop("label"), "truth": truth}, SCORED | {"id": "id"}
    assert "labels_without_prediction" in why_it_failed(run(*given, gates=[RECALL]))
    assert run(*given, gates=[RECALL], **yaml.safe_load(code[0])).passed


@step("Rows that one model of a long table lacks")
def test_models_that_saw_other_rows(code):
    table = pl.concat([rows(0.9, model="a"), rows(0.9, 40, first=400, model="b")])
    columns = SCORED | {"model": "model"}
    assert "labels_without_prediction" in why_it_failed(
        run("binary", table, columns, gates=[RECALL])
    )
    assert run("binary", table, columns | yaml.safe_load(code[0])["columns"], gates=[RECALL]).passed


@step("A log of only the flagged rows")
def test_only_flagged_rows(code, follow):
    whole, gates = log(), [RECALL | {"min": 0.3}]
    flagged = whole.filter(pl.col("score") >= 0.5)
    assert "only_flagged_rows" in why_it_failed(evaluate(flagged, gates=gates))
    write(Path("labels/reviews.csv"), flagged.select("id", "label"))
    data = {"path": write(Path("log.parquet"), whole.drop("label")), "truth": "labels"}
    config = config_for(whole, gates=gates, datasets={"d": data}, **yaml.safe_load(code[0]))
    config = save(Path.cwd(), config)
    assert follow(code[1], CONFIG=config, N="400", FILE="chosen.csv").code == 0
    chosen = pl.read_csv("chosen.csv").drop("label").join(whole.select("id", "label"), on="id")
    chosen.write_csv("labels/chosen.csv")
    result = pr_metrics.evaluate(config)
    found = row(result.metrics, 1)
    assert result.passed
    assert found["recall_low"] < row(evaluate(whole).metrics, 1)["recall"] < found["recall_high"]


@step("Small drops add up")
@pytest.mark.parametrize("is_waived", [False, True])
def test_drops_that_add_up_or_were_waived(code, follow, is_waived):
    waived = DROP | {"waivers": [{"reason": "known", "until": "2999-01-01"}]}
    night(0, rows(0.95))
    assert night(
        1, rows(0.92 if is_waived else 0.935), gates=[waived if is_waived else DROP]
    ).passed
    assert "reference" in why_it_failed(night(2, rows(0.92)))
    assert follow(code[0], CONFIG="config.yaml").code == 0
    assert night(3, rows(0.92)).passed


@step("Padding and Unicode form")
def test_a_padded_slice_in_a_stored_baseline(code, follow, monkeypatch):
    keys = {"gates": [DROP | {"each": "g"}]}
    # Without its rule of spelling, this release stores the slice as the last one did.
    with monkeypatch.context() as patch:
        patch.setattr("pr_metrics.columns.coded.tidy", str)
        assert "g=a " in set(night(0, rows(0.9, g="a "), **keys).metrics["slice"])
    assert "the baseline has this slice" in why_it_failed(night(1, rows(0.9, g="a "), **keys))
    assert follow(code[0], CONFIG="config.yaml").code == 0
    assert night(2, rows(0.9, g="a "), **keys).passed


@step("Two COCO categories of one name")
def test_categories_that_were_merged(code, follow):
    box = {"image_id": 1, "category_id": 1, "bbox": [10, 10, 100, 100]}
    truth = {"images": [{"id": 1}], "annotations": [box, box | {"bbox": [200, 0, 50, 50]}]}
    truth["categories"] = [{"id": 1, "name": "crane"}, {"id": 2, "name": "crane"}]
    data = {"path": "found.json", "truth": text("val.json", json.dumps(truth)), "format": "coco"}
    keys = {"datasets": {"d": data}, "gates": [DROP | {"average": "micro"}]}

    def with_category(number, category):
        first, second = (own | {"score": 0.9} for own in truth["annotations"])
        text("found.json", json.dumps([first, second | {"category_id": category}]))
        return night(number, None, "detection", **keys)

    # The last release took either category for the true one.
    assert with_category(0, 1).passed
    assert "a drop of 0.5" in why_it_failed(with_category(1, 2))
    assert follow(code[0], CONFIG="config.yaml").code == 0
    assert with_category(2, 2).passed


@step("A budget that holds every row")
def test_a_budget_of_all_rows(code):
    assert "within the budget" in why_it_failed(evaluate(rows(0.9), gates=[RECALL | {"k": 400}]))
    assert evaluate(rows(0.9), gates=[RECALL | {code[0]: 200}]).passed


@step("The recall of a whole ranking")
def test_a_ranking_without_judgments(code):
    table = pl.DataFrame({"query": 1, "item": [1, 2], "score": [0.9, 0.2], "label": [1, 0]})
    columns = {name: name for name in table.columns}
    assert "judgments" in why_it_failed(run("retrieval", table, columns, gates=[RECALL]))
    data = {"table": table.drop("label"), code[0]: table.drop("score")}
    assert run("retrieval", data, columns, gates=[RECALL]).passed


@step("A ratio of values that are all 0")
def test_a_ratio_of_zeros(code):
    table = {"label": [1, 0] * 2, "g": list("aabb"), "prediction": [0] * 4}
    gates = [{"metric": "recall", "each": "g", "min_ratio": 0.8}]
    assert why_it_failed(evaluate(table, gates=gates))
    assert evaluate(table | {"prediction": table["label"]}, gates=gates).passed


@step("A model that lacks a dataset")
def test_a_model_that_lacks_a_dataset(code):
    both = pl.concat([rows(0.9, model="a"), rows(0.8, model="b")])
    keys = {"columns": SCORED | {"model": "model"}, "gates": [RECALL | {"aggregate": "mean"}]}
    whole = {"north": both, "south": both}
    lacking = evaluate(None, datasets=whole | {"east": both.filter(model="a")}, **keys)
    assert why_it_failed(lacking) and "absent_dataset" in lacking.validation["check"]
    for datasets in (whole | {"east": both}, whole):
        assert evaluate(None, **{code[0]: datasets}, **keys).passed


@step("With weights, bounds allow")
def test_heavy_rows(code):
    def with_negatives(count):
        label = [1] * 300 + [0] * count
        table = {"label": label, "prediction": label}
        gate = {"metric": "precision", "min": 0.8, "evidence": "to_pass"}
        return evaluate(table, class_weights={0: 10_000 / count}, gates=[gate])

    assert "may be as low as" in why_it_failed(with_negatives(100))
    assert with_negatives(2000).passed


@step("The lower bounds of")
def test_more_rows_prove_an_average_precision(code):
    def with_rows(count):
        # Every second row is positive, so the precision is 0.5 at each of them.
        table = {"label": np.arange(count) % 2, "score": 1 - np.arange(count) / count}
        gate = {"metric": "average_precision", "min": 0.4, "evidence": "to_pass"}
        return evaluate(table, gates=[gate])

    assert "may be as low as" in why_it_failed(with_rows(120))
    assert with_rows(1000).passed


@step("Precision and recall at a tolerance")
def test_a_baseline_without_groups_at_a_tolerance(code):
    (old,) = (ROOT / "tests/stored/format-2/regression/runs").iterdir()
    was = yaml.safe_load((old.parents[1] / "config.yaml").read_text())
    values = np.linspace(0.6, 1, 2000)
    table = pl.DataFrame({"label": values, "prediction": values, "user": np.arange(2000) // 2})
    gate = DROP | {"tolerance": 0.2, "evidence": "to_pass"}
    keys = {key: was[key] for key in ("intervals", "relevance")} | {"columns": {"group": "user"}}

    def against(folder):
        baseline = {"run": str(folder)}
        return evaluate(table, "regression", baseline=baseline, gates=[gate], **keys)

    assert "group" in why_it_failed(against(old))
    assert against(evaluate(table, "regression", output="out", **keys).manifest["run_dir"]).passed


@step("Two different config files")
def test_two_configs_of_one_name(code):
    def evaluate_in(folder, **keys):
        config = config_for(rows(0.9), output=os.path.abspath("out"), gates=[RECALL], **keys)
        config["datasets"] = {folder: rows(0.9)}
        return pr_metrics.evaluate(save(Path.cwd() / folder, config, "nightly.yaml"))

    evaluate_in("fraud")
    with pytest.raises(pr_metrics.ConfigError, match="its own `name`"):
        evaluate_in("spam")
    assert evaluate_in("spam", **{code[0]: "spam"}).passed


@step("An output that holds a `latest.json`")
def test_a_latest_json_of_the_user(code):
    mine = Path(text("out/latest.json", '{"mine": 1}'))
    with pytest.raises(pr_metrics.ConfigError, match="was not written by"):
        evaluate(rows(0.9), output="out")
    assert evaluate(rows(0.9), gates=[RECALL], **{code[0]: "other"}).passed
    mine.rename("mine.json")
    assert evaluate(rows(0.9), gates=[RECALL], output="out").passed


@step("`holding` is refused")
def test_holding_with_a_budget(code):
    keys = {"models": {"old": {}, "new": {}}, "baseline": "old"}
    with pytest.raises(pr_metrics.ConfigError, match="k has no mix"):
        evaluate(rows(0.9, g="a"), gates=[DROP | {"holding": "g", "k": 50}], **keys)
    assert evaluate(rows(0.9, g="a"), gates=[DROP | {"holding": "g", code[0]: 0.6}], **keys).passed


@step("A check in your `schema`")
def test_a_check_of_a_whole_column(code):
    def with_check(check):
        schema = pa.DataFrameSchema({"age": pa.Column(pl.Int32, check)})
        return evaluate(rows(0.9, age=40), schema=schema, gates=[RECALL])

    with pytest.raises(pr_metrics.ConfigError, match="more than one row"):
        with_check(pa.Check(lambda data: data.lazyframe.select(pl.col("age").mean() < 50)))
    assert with_check(eval(f"pa.Check(lambda age: age < 50, {code[0]})")).passed


@step("`${VAR}` in a location")
def test_a_folder_that_is_named_like_a_variable(code, monkeypatch):
    monkeypatch.delenv("VAR", raising=False)
    write(Path("${VAR}/a.parquet"), rows(0.9))
    refused("VAR is not set", "binary", "${VAR}", SCORED, error=pr_metrics.ConfigError)
    assert run("binary", code[0], SCORED).manifest["rows"] == 400


@step("Two pandas Series")
def test_series_in_another_order(code):
    label = pd.Series([1, 1, 0, 0], [10, 11, 12, 13])
    score = pd.Series([0.9, 0.8, 0.1, 0.2], [12, 13, 10, 11])

    def recall(label, score):
        return row(pr_metrics.evaluate(label=label, score=score).metrics, 1)["recall"]

    with pytest.raises(pr_metrics.ConfigError, match=code[0]):
        recall(label, score)
    assert recall(label, getattr(score, code[0])(label.index)) == 0
    assert recall(*(eval(f"own.{code[1]}", {"own": own}) for own in (label, score))) == 1


@step("A run without gates")
def test_a_run_without_gates(code):
    result = evaluate(rows(0.9))
    assert (result.manifest["status"], result.passed) == ("not_judged", False)
    assert eval(code[1], {"result": result})
    assert evaluate(rows(0.9), **{code[0]: [RECALL]}).passed


@step("Such a run does not serve")
@pytest.mark.parametrize("accepts", [False, True])
def test_a_run_without_gates_as_the_baseline(code, follow, accepts):
    keys = {"baseline": {"run": "last_passed"}}
    night(0, rows(0.9), gates=[], baseline=None)
    assert "no run in" in why_it_failed(night(1, rows(0.9), **keys))
    if accepts:
        assert follow(code[1], CONFIG="config.yaml").code == 0
    else:
        keys = yaml.safe_load(code[0].replace("OUTPUT", "out"))
    assert night(2, rows(0.9), **keys).gates["status", "baseline_value"].row(0) == ("passed", 0.9)


@step("An operating point's `threshold`")
def test_the_observed_threshold(code):
    point, is_positive = {"best": "recall", "at_least": {"precision": 0.7}}, pl.col("class") == "1"
    kept, plain = (
        evaluate(log(), operating_points=[own]).operating_points.filter(is_positive).to_dicts()[0]
        for own in (point, point | yaml.safe_load(code[1]))
    )
    assert kept["threshold"] > kept[code[0]] == plain["threshold"]


@step("The table that `history` prints")
def test_the_columns_of_history(code, follow):
    night(0, rows(0.9))
    header, first = follow("pr-metrics history config.yaml").out.splitlines()
    assert (
        "gates" not in header
        and dict(zip(header.split(), first.split(), strict=False))[code[0]] == "passed"
    )


@step("Alerts, Markdown, JUnit and MLflow")
def test_undeclared_classes(code, follow):
    table = {"label": ["tabby", "collie"], "prediction": ["tabby", "tabby"]}
    config = config_for(table, "multiclass", gates=[RECALL | {"class": "*"}])
    for keys, name in (({}, "[undeclared 1]"), ({code[0]: table["label"]}, "collie")):
        save(Path.cwd(), config | keys)
        assert follow("pr-metrics evaluate config.yaml --junit gates.xml").code == 1
        assert f"class {name} is 0" in Path("gates.xml").read_text()


@step("MLflow does not get the whole run")
def test_the_whole_run_in_mlflow(code, tmp_path, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/mlflow.db")
    evaluate(rows(0.9), output="out", mlflow={"experiment": "e"})
    client = mlflow.MlflowClient(uri)
    (logged,) = client.search_runs([client.get_experiment_by_name("e").experiment_id])

    def attached():
        return {file.path for file in client.list_artifacts(logged.info.run_id)}

    folder = logged.data.tags[code[0]]
    assert "metrics.parquet" in attached() and "errors.parquet" not in attached()
    assert pl.read_parquet(f"{folder}/errors.parquet")["id"].count() > 0
    eval(code[1], {"mlflow": mlflow})(folder, run_id=logged.info.run_id)
    assert "errors.parquet" in attached()


@step("An error that a flow raises")
def test_the_full_text_of_a_flow_s_error(code, prefect_api):
    from pr_metrics.flows import evaluate_flow

    config = config_for({"label": [1, 0], "score": ["0.9", "no idea"]})
    with pytest.raises(pr_metrics.DataError) as caught:
        evaluate_flow(save(Path.cwd(), config))
    result, original = (getattr(caught.value, name) for name in code)
    assert "no idea" not in str(caught.value)
    assert "no idea" in str(original) and "no idea" in str(result.validation["examples"].to_list())


@step("`holding` holds the mix of the rows")
def test_false_alarms_at_the_old_mix(code):
    """The mix of the flagged rows, which was held before, hid a flood in a small slice."""
    large, small = rows(1, 1000, g="a"), rows(1, 100, first=2000, g="b")
    keys = {"gates": [{"metric": "precision", "max_drop": 0.02, "holding": "g"}]}
    night(0, pl.concat([large, small]), **keys)
    result = night(1, pl.concat([large, small.with_columns(score=0.9)]), **keys)
    assert result.gates["value", "status"].row(0) == (pytest.approx(1100 / 1250), "failed")


@step("An average of `fnr` or `fpr`")
def test_an_average_without_its_undefined_classes(code):
    table = {"label": list("aabb"), "prediction": list("acbb")}
    assert row(evaluate(table, "multiclass", metrics=["fnr"]).metrics, "macro")["fnr"] == 0.25


@step("For spans and boxes, a wrong class")
def test_the_tables_of_mistaken_spans(code):
    def span(start, end, label):
        return [{"start": start, "end": end, "label": label}]

    table = {"label": [span(0, 4, "A")] * 2, "prediction": [span(0, 4, "B"), span(2, 9, "B")]}
    result = evaluate(table, "spans", classes=["A", "B"])
    assert ("A", "B", 1) in result.confusion["label", "prediction", "count"].rows()
    mistakes = set(result.errors["kind", "label", "prediction"].rows())
    assert {("missed", "A", "B"), ("spurious", "A", "B")} <= mistakes


@step("Equally confident mistakes")
def test_the_order_of_equal_mistakes(code):
    write(Path("log/a.csv"), {"id": [4, 3, 5], "label": [1, 1, 0], "score": [0.1, 0.1, 0.2]})
    write(Path("log/b.csv"), {"id": [2, 1], "label": [1, 1], "score": [0.1, 0.1]})
    errors = run("binary", "log", SCORED | {"id": "id"}).errors
    assert errors["id"].to_list() == ["3", "4", "1", "2"]


@step("An id of 16 raw bytes")
def test_a_hash_as_the_id(code):
    hashes = [uuid.uuid5(uuid.NAMESPACE_OID, str(number)).bytes for number in range(4)]
    given = pl.DataFrame({"id": hashes, "prediction": list("abab")})
    as_text = given.with_columns(pl.col("id").bin.encode("hex"))
    truth, columns = as_text.rename({"prediction": "label"}), HARD | {"id": "id"}
    refused("label", "multiclass", {"table": given, "truth": truth}, columns)
    assert micro_f1(run("multiclass", {"table": as_text, "truth": truth}, columns)) == 1


def add_up(values, into):
    for value in values:
        into[0] += value


@step("The first large run compiles")
def test_compiled_loops_outlast_a_container(code, tmp_path, monkeypatch):
    compiled, compile_ = [], loops._compile
    monkeypatch.setattr(loops, "_compile", lambda *a: compiled.append(a) or compile_(*a))
    monkeypatch.setenv(code[0], str(tmp_path / "stays"))
    for container in ("first", "second"):
        monkeypatch.setenv("HOME", str(tmp_path / container))
        loops.Loop(add_up, microseconds=1000)(np.ones(1000), total := np.zeros(1))
        assert (total[0], len(compiled)) == (1000, 1)


def cached_bytes(folder="out/cache"):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def two_nights(**keys):
    """The size of the cache after a second night, which has no use for that of the first."""
    deliver(Path("log"), 0, 1, rows=2000)
    for number in (0, 1):
        for path in Path("out/cache").rglob("*"):
            os.utime(path, (path.stat().st_mtime - 3 * 86_400,) * 2)
        result = pr_metrics.evaluate(nightly(Path.cwd(), **keys), as_of=day(number))
    return result, cached_bytes()


@step("With curves, groups or ids")
def test_a_shorter_stay_in_the_cache(code):
    section, key = code[0].split(".")
    _, usual = two_nights()
    shutil.rmtree("out")
    assert 0 < two_nights(**{section: {key: 0}})[1] < 0.6 * usual


@step("`OUTPUT/cache` and `OUTPUT/runs`")
def test_a_linked_cache(code):
    for folder in ("disk", "out"):
        Path(folder).mkdir()
    Path("out/cache").symlink_to(Path.cwd() / "disk")
    result, uncleaned = two_nights(cache={"keep_days": 0})
    assert "is a link" in result.warnings[0]
    shutil.rmtree("out")
    Path("other disk").mkdir()
    Path("out").symlink_to(Path.cwd() / "other disk")
    result, cleaned = two_nights(cache={"keep_days": 0})
    assert not result.warnings and 0 < cleaned < 0.6 * uncleaned


@step("numba and pandas")
def test_the_admitted_versions(code):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = {own.name: own for own in map(Requirement, project["dependencies"])}
    assert "numba" in needed and "pandas" in needed and "xxhash" in needed
    ranges = re.findall(r"(\w+) ([\d.]+) to ([\d.]+)", next(c for c in STEPS if "numba" in c))
    assert len(ranges) == 2
    assert all(end in needed[name].specifier for name, *ends in ranges for end in ends)
