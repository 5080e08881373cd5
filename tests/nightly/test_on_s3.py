"""Input and output on a real S3 server."""

import json
import os
from io import BytesIO

import polars as pl
from cases import assert_same_reports, evaluate, save
from logs import COLUMNS, day, partition

import pr_metrics
from pr_metrics import storage


def upload(location, table):
    content = BytesIO()
    (table.write_csv if location.endswith(".csv") else table.write_parquet)(content)
    storage.write_bytes(location, content.getvalue())


def test_nights_on_s3(s3, tmp_path, cli):
    def deliver(number):
        upload(f"{s3}/log/date={day(number)}/a.parquet", partition(number).drop("label"))
        upload(f"{s3}/labels/date={day(number)}/a.csv", partition(number).select("id", "label"))

    dataset = {"path": f"{s3}/log", "truth": {"path": f"{s3}/labels", "partitioned_alike": True}}
    content = {
        "task": "binary",
        "datasets": {"data": dataset},
        "columns": COLUMNS,
        "window": {"days": 2},
        "baseline": {"run": "last_passed", "allow_missing": True},
        "gates": [{"metric": "recall", "max_drop": 0.5}],
        "output": f"{s3}/out",
    }
    config = save(tmp_path, content)
    deliver(0)
    deliver(1)
    first = cli("evaluate", config, "--as-of", day(1), "--json").manifest
    deliver(2)
    second = pr_metrics.evaluate(config, as_of=day(2))
    assert [second.manifest[key] for key in ("files_read", "files_reused")] == [1, 1]
    assert second.gates["status"].to_list() == ["passed"]
    assert_same_reports(second, evaluate(pl.concat(map(partition, (1, 2)))), ("metrics",))
    assert json.loads(storage.read_bytes(f"{s3}/out/latest.json")) == second.manifest
    assert cli("gate", config).code == 0
    assert len(cli("history", config).out.splitlines()) == 3
    assert cli("aggregate", first["run_dir"], "--output", f"{s3}/both").code == 0
    stored = [one for one in storage.list_objects(f"{s3}/out", recursive=True) if not one.is_folder]
    secret = os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    assert len(stored) > 20 and not any(
        secret in storage.read_bytes(one.location) for one in stored
    )


def test_a_half_written_run_on_s3_is_not_a_run(s3, tmp_path, cli):
    config = save(
        tmp_path,
        {
            "task": "binary",
            "datasets": {"d": partition(0)},
            "columns": COLUMNS,
            "output": s3,
            "gates": [{"metric": "f1", "min": 0}],
        },
    )
    whole = cli("evaluate", config, "--json").manifest
    upload(f"{s3}/runs/99991231T000000000000Z-0000/metrics.parquet", partition(0))
    assert cli("gate", config, "--json").manifest["run_id"] == whole["run_id"]


def test_a_wrong_key_is_a_storage_error_that_does_not_show_it(s3, cli, monkeypatch):
    upload(f"{s3}/a.parquet", partition(0))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    done = cli("evaluate", f"{s3}/a.parquet", "--label", "label", "--score", "score")
    assert (done.code, s3 in done.err, "not-the-secret" in done.err) == (4, True, False)


def test_credentials_in_an_address_are_refused_unrepeated(cli, tmp_path):
    config = save(tmp_path, {"task": "binary", "datasets": {"d": partition(0)}, "columns": COLUMNS})
    done = cli("evaluate", config, "--output", "s3://key:hunter2@bucket/out")
    assert (done.code, "hunter2" in done.err) == (2, False)
