"""Input and output on a real S3 server, and on emulators of Google Cloud Storage and Azure."""

import json
import os
from io import BytesIO

import polars as pl
import pytest
from cases import assert_same_reports, evaluate, row, save
from conftest import AZURE_KEY
from logs import COLUMNS, day, partition

import pr_metrics
from pr_metrics import storage
from pr_metrics.sources.files import find_sources
from pr_metrics.storage.clouds import delta_options

HIT = (pl.col("label") == 1) & (pl.col("score") >= 0.5)


def upload(location, table):
    content = BytesIO()
    (table.write_csv if location.endswith(".csv") else table.write_parquet)(content)
    storage.write_bytes(location, content.getvalue())


@pytest.fixture(params=["s3", "gs", "az"])
def store(request):
    """An empty place in each cloud."""
    scheme = request.param
    fixture = {"s3": "s3", "s3a": "s3", "gs": "gcs"}.get(scheme, "azure")
    place = request.getfixturevalue(fixture).partition("://")[2]
    return f"{scheme}://{place}" + "@tests.dfs.core.windows.net" * (scheme == "abfss")


def test_nights(store, tmp_path, cli):
    def deliver(number):
        upload(f"{store}/log/date={day(number)}/a.parquet", partition(number).drop("label"))
        upload(f"{store}/labels/date={day(number)}/a.csv", partition(number).select("id", "label"))

    dataset = {
        "path": f"{store}/log",
        "truth": {"path": f"{store}/labels", "partitioned_alike": True},
    }
    content = {
        "task": "binary",
        "datasets": {"data": dataset},
        "columns": COLUMNS,
        "window": {"days": 2},
        "baseline": {"run": "last_passed", "allow_missing": True},
        "gates": [{"metric": "recall", "max_drop": 0.5}],
        "output": f"{store}/out",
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
    assert json.loads(storage.read_bytes(f"{store}/out/latest.json")) == second.manifest
    assert cli("gate", config).code == 0
    assert len(cli("history", config).out.splitlines()) == 3
    assert cli("aggregate", first["run_dir"], "--output", f"{store}/both").code == 0
    stored = [
        one for one in storage.list_objects(f"{store}/out", recursive=True) if not one.is_folder
    ]
    secrets = [os.environ.get("AWS_SECRET_ACCESS_KEY", AZURE_KEY).encode(), AZURE_KEY.encode()]
    contents = [storage.read_bytes(one.location) for one in stored]
    assert len(stored) > 20 and not any(key in data for key in secrets for data in contents)
    # A file that is written again at the same size, within the second, is not taken from the cache.
    upload(
        f"{store}/labels/date={day(2)}/a.csv", partition(2).select("id", label=1 - pl.col("label"))
    )
    third = pr_metrics.evaluate(config, as_of=day(2))
    assert (third.manifest["files_read"], third.metrics.equals(second.metrics)) == (1, False)
    assert "index.html" in [one.name for one in storage.list_folder(f"{store}/out")]


@pytest.mark.parametrize("store", ["s3a", "gs", "abfss"], indirect=True)
def test_a_glob_finds_folders_that_have_no_object_of_their_own(store):
    for name in ("a.parquet", "g=a/a.parquet", "g=b/h=p/a.parquet"):
        upload(f"{store}/log/{name}", partition(0).select("label", "score"))
    for pattern, files in (("*/*.parquet", 1), ("*/*/*.parquet", 1), ("**/*.parquet", 3), ("*", 3)):
        assert len(find_sources(f"{store}/log/{pattern}")) == files


@pytest.mark.parametrize("store", ["s3a", "gs", "abfss"], indirect=True)
def test_old_runs_are_deleted(store):
    keys = {"output": f"{store}/out", "keep": {"days": 1}}
    old, new = (evaluate(partition(0), as_of=day(n), **keys).manifest["run_dir"] for n in (0, 5))
    assert {one.name for one in storage.list_folder(old)} == {"deleted.json", "history.parquet"}
    assert storage.describe(f"{new}/manifest.json")


@pytest.mark.parametrize("store", ["s3a"], indirect=True)
def test_workers_share_text_files_and_hand_rows_on_in_a_bucket(store, request, monkeypatch):
    upload(f"{store}/scores.csv", partition(0).select("id", "score"))
    upload(f"{store}/labels.csv", partition(0).select("id", "label").reverse())
    keys = {"datasets": {"data": {"path": f"{store}/scores.csv", "truth": f"{store}/labels.csv"}}}
    keys |= {"columns": {name: name for name in ("id", "label", "score")}}
    alone, jobs = evaluate(None, **keys), request.getfixturevalue("three_workers")
    monkeypatch.setattr("pr_metrics.datasets.parts._PARTS", 6)
    monkeypatch.setattr("pr_metrics.rows.truth.Truth.forget", lambda own: held.append(own._held))
    held = []
    assert_same_reports(evaluate(None, output=f"{store}/out", **keys), alone)
    assert "join the labels of data 3/3" in jobs and "count data 1/1" not in jobs
    assert held and not any(held)


@pytest.mark.parametrize("cloud", ["s3", "azure"])
def test_a_delta_table(cloud, request):
    from deltalake import DeltaTable, write_deltalake

    table = f"{request.getfixturevalue(cloud)}/delta"
    write_deltalake(table, partition(0), storage_options=delta_options(table))
    DeltaTable(table, storage_options=delta_options(table)).delete("g = 'a'")
    result = pr_metrics.evaluate(table, label="label", score="score")
    assert row(result.metrics, 1)["tp"] == partition(0).filter(HIT, g="b").height


def test_a_wrong_azure_key_is_a_storage_error_that_does_not_show_it(azure, cli, monkeypatch):
    upload(f"{azure}/a.parquet", partition(0))
    name, wrong = "AZURE_STORAGE_CONNECTION_STRING", "d3Jvbmcta2V5"
    monkeypatch.setenv(name, os.environ[name].replace(AZURE_KEY, wrong))
    done = cli("evaluate", f"{azure}/a.parquet", "--label", "label", "--score", "score")
    assert (done.code, azure in done.err, wrong in done.err) == (4, True, False)


def test_a_missing_file_is_invalid_data(store, cli):
    done = cli("evaluate", f"{store}/absent.parquet", "--label", "label", "--score", "score")
    assert (done.code, "absent.parquet" in done.out + done.err) == (3, True)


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


@pytest.mark.parametrize(
    "address",
    ["s3://key:hunter2@bucket/out", "gs://a:hunter2@b/out", "az://b/out?sv=1&sig=hunter2"],
)
def test_credentials_in_an_address_are_refused_unrepeated(cli, tmp_path, address):
    config = save(tmp_path, {"task": "binary", "datasets": {"d": partition(0)}, "columns": COLUMNS})
    done = cli("evaluate", config, "--output", address)
    assert (done.code, "hunter2" in done.err) == (2, False)
