"""The law of safety, over every task: the user's files all stay, and no value of a row gets out.

Strange files lie all over the output, and each column holds values that carry a mark.
"""

import os
import stat
import time
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import servers
from cases import save, write
from prefect import flow, get_client
from prefect.client.schemas import filters

import pr_metrics
from pr_metrics import storage
from pr_metrics.count.row_files import read_tables
from pr_metrics.datasets import stages
from pr_metrics.flows import evaluate_flow
from pr_metrics.report.markdown import markdown
from pr_metrics.store import cache
from pr_metrics.tally.bundle import unpack
from pr_metrics.tasks.known import TASKS

MARK, UNUSED = "zqx", "zqxunused"
FIRST_NUMBER = 7_310_000_000
MARKS = [f"{MARK}{kind}" for kind in ("id", "user", "class", "text", "answer", "unused")]
ROWS = 120
NOTIFY = {"url_from": "ALERT_URL", "when": ["failed", "invalid", "crashed", "passed"]}
EXAMPLES = {"set_aside", "findings"}
"""The tables of the cache that the reports show in full."""
BY_QUERY = {"queries", "query_ranks", "query_scores", "query_values"}


def marked(kind, numbers):
    return [f"{MARK}{kind}{number}" for number in numbers]


def job(task, numeric_ids=False):
    """A task's rows, of which a third are wrong, and the keys that evaluate them."""
    rng, number = np.random.default_rng(0), np.arange(ROWS)
    label, score = number % 2, rng.random(ROWS)
    guess = label ^ (number % 3 == 0)
    table = {"id": marked("id", number), "user": marked("user", number // 4), "score": score}
    if numeric_ids:
        table |= {"id": FIRST_NUMBER + number, "user": FIRST_NUMBER + number // 4}
    table |= {"note": [UNUSED] * ROWS, "country": np.where(number % 8 < 4, "DE", "FR")}
    table |= {"label": marked("class", label), "output": marked("class", guess)}
    columns = {"id": "id", "group": "user", "label": "label", "prediction": "output"}
    gate, keys = {"metric": "recall", "class": "*", "min": 0.99}, {}
    if task == "binary":
        table |= {"label": label, "output": (guess + score) / 2}
        columns["score"] = columns.pop("prediction")
    elif task == "multilabel":
        table |= {name: [[value] for value in table[name]] for name in ("label", "output")}
    elif task == "regression":
        table |= {"label": label - 0.5, "output": guess - 0.5}
        keys = {"intervals": [0]}
    elif task == "retrieval":
        table |= {"label": label, "output": score}
        columns = {"query": "user", "item": "id", "label": "label", "score": "output"}
        gate, keys = {"metric": "recall", "k": 1, "min": 0.99, "class": "*"}, {"ranks": [1]}
    elif task == "spans":
        for name in ("label", "output"):
            table[name] = [[{"start": 0, "end": 7, "label": value}] for value in table[name]]
        table["text"], columns["text"] = marked("text", number), "text"
    elif task == "detection":
        table["box"] = rng.integers(1, 99, (ROWS, 4)).tolist()
        columns |= {"image": columns.pop("id"), "box": "box", "score": "score"}
        keys = {"box_format": "xywh"}
    keys |= {"task": task, "columns": columns, "gates": [gate], "slices": ["country"]}
    return pl.DataFrame(table), keys


def config_file(folder, table, keys, dataset_name="data", **more):
    dataset = {"path": write(folder / "rows.parquet", table)}
    if keys["task"] == "detection":
        truth = job("detection", table["id"].dtype.is_integer())[0].drop("output", "score")
        dataset["truth"] = write(folder / "truth.parquet", truth)
    return save(folder, keys | {"name": folder.name, "datasets": {dataset_name: dataset}} | more)


def spoilt(table):
    """Rows that come twice, and an output that is free text."""
    text = pl.Series(marked("answer", range(ROWS)))
    is_number = table["output"].dtype.is_float()
    bad = table.with_columns(**{"output" if is_number else "score": text})
    return pl.concat([bad, bad.head(3)])


def all_files(root):
    if storage.is_remote(root):
        return [e.location for e in storage.list_objects(root, recursive=True) if not e.is_folder]
    return [str(path) for path in Path(root).rglob("*") if path.is_file()]


def files_with_marks(folder):
    texts = {
        file.name: str(pl.read_parquet(file).rows())
        if file.suffix == ".parquet"
        else file.read_text()
        for file in Path(folder).iterdir()
        if file.suffix in (".parquet", ".html", ".json")
    }
    return [name for name, text in texts.items() if any(mark in text for mark in MARKS)]


def plant(output):
    """Puts files into every folder of the output, also under names that look like ours."""
    ours = all_files(output)
    entry = next(file for file in ours if "/cache/" in file and not file.endswith("index.zip"))
    folders = {file.rpartition("/")[0] for file in ours}
    folders |= {f"{output}/{name}" for name in ("cache", "runs", ".staging", "cache/hub")}
    folders |= {f"{output}/cache/{'0' * 24}", f"{output}/.staging/20200101T000000000000Z-0000"}
    names = ["signoff.pdf", "mine.parquet", "deep/er/model.bin", f"{'1' * 24}.zip", "cutoffs.csv"]
    planted = {f"{folder}/{name}": b"mine" for folder in folders for name in names}
    planted[f"{output}/cache/{'0' * 24}/index.zip"] = b"PK\3\4 mine"
    planted[f"{output}/.staging/draft/manifest.json"] = b"{}"
    planted[f"{entry.rpartition('/')[0]}/{'2' * 24}.zip"] = storage.read_bytes(entry)
    for location, content in planted.items():
        storage.write_bytes(location, content)
    for path in () if storage.is_remote(output) else Path(output).rglob("*"):
        os.utime(path, (time.time() - 99 * 86_400,) * 2)
    return planted


def assert_cache_is_private(output, planted=()):
    files = [file for file in all_files(f"{output}/cache") if file not in planted]
    assert any(file.endswith(".zip") for file in files)
    for file in files:
        if not storage.is_remote(file):
            modes = [stat.S_IMODE(os.stat(path).st_mode) for path in (file, Path(file).parent)]
            assert modes == [0o600, 0o700]
        content = storage.read_bytes(file)
        has_rows = file.endswith((".rows", ".keys"))
        header, tables = read_tables(memoryview(content)) if has_rows else unpack(content)
        for name, table in tables.items():
            # A query's name stands where a class does, here as in the tables `BY_QUERY`.
            text = str([header, table.drop(["class"] * (name == "mistakes"), strict=False).rows()])
            assert UNUSED not in text
            if name not in EXAMPLES | BY_QUERY and not file.endswith(cache._SHOWN):
                marks = [f"{MARK}{kind}" for kind in ("id", "user", "text")]
                assert not [
                    m for m in (*marks, f" {FIRST_NUMBER // 1000}") if m in text.replace("(", " ")
                ], name


def assert_no_unused_value(output, planted):
    for file in set(all_files(output)) - set(planted):
        content = storage.read_bytes(file)
        if file.endswith(".parquet"):
            content = str(pl.read_parquet(content).rows()).encode()
        assert UNUSED.encode() not in content, file


def in_prefect(name):
    """All that the server has of the flow runs of the config `name`, once each has ended."""
    own = filters.FlowRunFilter(name={"like_": name})

    def recorded():
        with get_client(sync_client=True) as client:
            runs = client.read_flow_runs(flow_run_filter=own)
            of_runs = filters.LogFilter(flow_run_id={"any_": [run.id for run in runs]})
            logs = client.read_logs(log_filter=of_runs)
            ends = [log for log in logs if not log.task_run_id and "Finished in" in log.message]
            rest = (
                read(flow_run_filter=own) for read in (client.read_task_runs, client.read_artifacts)
            )
            found = [item.model_dump() for items in (runs, logs, *rest) for item in items]
            return runs and len(ends) >= len(runs) and str(found)

    return servers.wait_for(recorded, "the logs", seconds=60)


@pytest.fixture
def commands(cli):
    """Runs commands that must give an exit code. `sent` gathers their Markdown and JUnit."""

    def run(code, *words):
        has_files = words[0] in ("evaluate", "run", "gate")
        done = cli(*words, *(["--markdown", "m.md", "--junit", "j.xml"] if has_files else []))
        assert done.code == code, done.out + done.err
        assert UNUSED not in done.out + done.err
        run.sent += [Path(name).read_text() for name in ("m.md", "j.xml") if has_files]
        return done

    run.sent = []
    return run


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.slow)])
@pytest.mark.parametrize("task", sorted(TASKS))
def test_every_command_keeps_the_files_and_the_rows(
    task, place, tmp_path, request, commands, webhook
):
    output = f"{request.getfixturevalue('s3')}/out" if place == "s3" else str(tmp_path / "out")
    table, keys = job(task, numeric_ids=place == "s3")
    keys |= {"output": output, "notify": NOTIFY, "keep": {"days": 1}, "cache": {"keep_days": 0}}
    config = config_file(tmp_path, table, keys)
    first = commands(1, "evaluate", config, "--json", "--as-of", "2026-01-01").manifest["run_dir"]
    assert_cache_is_private(output)
    planted = plant(output)
    commands(1, "gate", config)
    commands(0, "history", config)
    commands(0, "validate", config)
    config = config_file(tmp_path, table, keys, "other", name="other")
    second = commands(1, "evaluate", config, "--json", "--as-of", "2026-01-02").manifest["run_dir"]
    commands(0, "aggregate", first, second, "--output", output)
    config = config_file(tmp_path, spoilt(table), keys)
    done = commands(3, "evaluate", config, "--as-of", "2026-01-09")
    assert MARK in done.err or place == "s3"
    commands(3, "gate", config)
    commands(3, "validate", config)

    assert not storage.exists(f"{first}/metrics.parquet")
    assert {file: storage.read_bytes(file) for file in planted} == planted
    assert_no_unused_value(output, planted)
    assert len(webhook) == 3 and "below the minimum" in webhook[0]
    for text in (*webhook, *commands.sent):
        assert MARK not in text and str(FIRST_NUMBER // 1000) not in text


@pytest.mark.slow
@pytest.mark.parametrize("task", sorted(TASKS))
def test_prefect_and_mlflow_get_no_value_of_a_row(
    task, tmp_path, commands, prefect_api, tmp_path_factory
):
    mlflow = pytest.importorskip("mlflow")
    store = f"sqlite:///{tmp_path_factory.getbasetemp() / 'marks.db'}"
    table, keys = job(task)
    for code, rows in ((1, table), (3, spoilt(table))):
        commands(code, "run", config_file(tmp_path, rows, keys, mlflow={"tracking_uri": store}))
    client = mlflow.MlflowClient(store)
    runs = client.search_runs(client.get_experiment_by_name(tmp_path.name).experiment_id)
    for text in (in_prefect(tmp_path.name), str([run.to_dictionary() for run in runs])):
        assert "below the minimum" in text and "INVALID" in text and MARK not in text


@pytest.mark.parametrize("task", sorted(TASKS))
def test_the_files_in_mlflow_hold_no_value_of_a_row(task, tmp_path, commands, tmp_path_factory):
    mlflow = pytest.importorskip("mlflow")
    store = f"sqlite:///{tmp_path_factory.getbasetemp() / 'marks.db'}"
    table, keys = job(task)
    keys |= {"mlflow": {"tracking_uri": store}}
    for code, rows, more in (
        (1, table, {}),
        (3, spoilt(table), {"on_invalid": {"set_aside": 0.1}}),
    ):
        commands(code, "evaluate", config_file(tmp_path, rows, keys, **more))
    client = mlflow.MlflowClient(store)
    runs = client.search_runs(client.get_experiment_by_name(tmp_path.name).experiment_id)
    stored = [run.data.tags["pr_metrics.run_dir"] for run in runs]
    attached = [run.info.artifact_uri.removeprefix("file://") for run in runs]
    for folder in attached:
        names = {Path(file).name for file in all_files(folder)}
        assert {n for n in names if not n.endswith(".parquet")} == {"report.html", "manifest.json"}
        assert files_with_marks(folder) == []
    # The newest run, which is the invalid one, comes first.
    assert "report.html" in files_with_marks(stored[0])
    recalls = [
        pl.read_parquet(f"{runs[1]}/metrics.parquet")["recall"] for runs in (stored, attached)
    ]
    assert recalls[0].equals(recalls[1])


@pytest.mark.parametrize("kind", [ValueError, pr_metrics.ConfigError, pr_metrics.DataError])
def test_a_new_error_cannot_leak(kind, tmp_path, commands, webhook, prefect_api, monkeypatch):
    def fail(*_):
        raise kind("".join([MARK, "value"]))

    monkeypatch.setattr(pr_metrics.tasks.binary.BinaryCounter, "count", fail)
    config = config_file(tmp_path, *job("binary"), notify=NOTIFY)
    code = {ValueError: 4, pr_metrics.ConfigError: 2, pr_metrics.DataError: 3}[kind]
    assert MARK in commands(code, "run", config).err

    @flow(flow_run_name=f"{tmp_path.name} caller", persist_result=False)
    def users_flow():
        evaluate_flow(config, date(2026, 1, 1))

    assert users_flow(return_state=True).is_failed() and len(webhook) == 2
    for text in (*webhook, *commands.sent, in_prefect(tmp_path.name)):
        assert "may quote rows" in text and MARK not in text


def test_a_new_finding_cannot_leak(tmp_path, monkeypatch):
    def suspect(*arguments):
        findings = arguments[-1]
        findings.add("new", f"it holds {MARK}.", examples=[f"'{MARK}' (row 7)", MARK])

    monkeypatch.setattr(stages, "suspect", suspect)
    with pytest.raises(pr_metrics.DataError, match=MARK) as caught:
        pr_metrics.evaluate(config_file(tmp_path, *job("binary")))
    text = markdown(caught.value.result)
    assert MARK not in text and "Found: row 7." in text


def test_declared_classes_and_slices_are_named(tmp_path):
    table, keys = job("multiclass")
    keys["gates"][0]["each"] = "country"
    texts = [
        markdown(pr_metrics.evaluate(config_file(tmp_path, table, keys, **more)))
        for more in ({}, {"classes": marked("class", [0, 1])})
    ]
    assert "undeclared 2&#93; in country=DE" in texts[0]
    assert f"class {MARK}class1 in country=DE" in texts[1]


HEAD = "label,score,note\n"
BROKEN = {
    "a field too many.csv": f"{HEAD}1,0.5,{UNUSED},more\n",
    "an open quote.csv": f'{HEAD}1,0.5,"{UNUSED}\n0,0.2,x\n',
    "no header.csv": f"1,0.5,{UNUSED}\n0,0.2,x\n",
    "another encoding.csv": f"{HEAD}1,0.5,{UNUSED}\xe9\n",
    "cut short.ndjson": f'{{"label": 1, "score": 0.5, "note": "{UNUSED}\n',
    "no JSON.ndjson": f'{{"label": 1, "note": {UNUSED}}}\n',
    "a bad score.csv": f"{HEAD}1,{MARK},{UNUSED}\n",
    "a bad score.ndjson": f'{{"label": 1, "score": "{MARK}", "note": "{UNUSED}"}}\n',
    "a short line.conll": f"the O O\n{UNUSED} {UNUSED} O O\n",
    "a short line.trec": f"q Q0 d 1 0.5 run\nq {UNUSED} d\n",
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_line_is_named_and_not_quoted(name, tmp_path, commands):
    (tmp_path / name).write_bytes(BROKEN[name].encode("cp1252"))
    keys = {"task": "binary", "columns": {"label": "label", "score": "score"}}
    dataset = {"path": name}
    if name.endswith("conll"):
        keys, dataset = {"task": "spans"}, {"path": name, "format": "conll"}
    if name.endswith("trec"):
        (tmp_path / "qrels").write_text("q 0 d 1\n")
        keys, dataset = {"task": "retrieval"}, {"path": name, "format": "trec", "truth": "qrels"}
    keys |= {"datasets": {"data": dataset}, "on_invalid": {"set_aside": 0.1}}
    commands(3, "evaluate", save(tmp_path, keys))
    assert_no_unused_value(str(tmp_path / "out"), ())
    assert all(
        name in text and MARK not in text and "may quote" not in text for text in commands.sent
    )


@pytest.mark.parametrize("numeric_ids", [False, True])
def test_paired_models_leave_no_id_in_the_cache(tmp_path, numeric_ids):
    table, keys = job("binary", numeric_ids)
    both = pl.concat(
        [table.with_columns(model=pl.lit("old")), table[1:].with_columns(model=pl.lit("new"))]
    )
    keys |= {"columns": keys["columns"] | {"model": "model"}, "baseline": "old"}
    keys |= {"gates": [{"metric": "recall", "max_drop": 0.1}], "checks": {"all": "warn"}}
    result = pr_metrics.evaluate(config_file(tmp_path, both, keys))
    assert f"such as that in row 1 of {tmp_path / 'rows.parquet'}," in result.failures[0]
    assert_cache_is_private(str(tmp_path / "out"))
