"""Fixtures for real data and real servers. No test reaches beyond 127.0.0.1."""

import base64
import compileall
import gc
import os
import pickle
import shutil
import sqlite3
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

import pytest
import servers

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
NO_OUTSIDE_DATA = "outside data is absent"
SERVERS = (
    "prefect_server",
    "s3_server",
    "gcs_server",
    "azure_server",
    "postgres_server",
    "browser",
)
S3_KEYS = {"AWS_ACCESS_KEY_ID": "test-access-key", "AWS_SECRET_ACCESS_KEY": uuid.uuid4().hex}
AZURE_KEY = base64.b64encode(uuid.uuid4().hex.encode()).decode()


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="fail a skipped test, unless it lacks outside data"
    )
    parser.addoption("--all", action="store_true", help="also run the tests that are marked slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Leaves out the slow tests, and sends those that share a server to the same process."""
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]
    for item in items:
        shared = [name for name in SERVERS if name in item.fixturenames]
        if shared and not is_slow(item):
            item.add_marker(pytest.mark.xdist_group(shared[0]))
    # A slow test that started last would leave the other cores idle.
    items.sort(key=lambda item: not is_slow(item))


def is_slow(item):
    return item.get_closest_marker("slow") is not None


def pytest_configure(config):
    """Keeps the developer's own servers and keys out of the tests, and telemetry off."""
    for name in [
        name
        for name in os.environ
        if name.startswith(("PREFECT_", "MLFLOW_", "ALERT_URL", "GITHUB_STEP_SUMMARY"))
        or name.startswith(("AZURE_", "GOOGLE_", "PYICEBERG_", "STORAGE_EMULATOR_HOST"))
    ]:
        del os.environ[name]
    home = tempfile.TemporaryDirectory(prefix="pr-metrics-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(home.cleanup)
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        DO_NOT_TRACK="1",
        MLFLOW_DISABLE_TELEMETRY="true",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        PREFECT_HOME=home.name,
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
    )


def pytest_sessionstart(session):
    """Compiles the source once. Where bytecode is not written, every command would do it again."""
    if not hasattr(session.config, "workerinput"):
        for folder in ("pr_metrics", "flows", "schemas", "benchmarks"):
            compileall.compile_dir(session.config.rootpath / folder, quiet=2)


def pytest_collection_finish():
    """The libraries' objects stay for good, so the collector need not walk them each time."""
    gc.freeze()
    gc.set_threshold(20_000)


def fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1]
        if NO_OUTSIDE_DATA not in reason:
            report.outcome = "failed"
            report.longrepr = f"{reason} (--no-skips)"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector.config)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of other people's prediction tables, which is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"{NO_OUTSIDE_DATA}: ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def new_prefect_home(tmp_path_factory, worker_id):
    """Makes a folder with Prefect's empty database, which all processes copy from one original.

    Making that database is over half of a server's start.
    """
    base = tmp_path_factory.getbasetemp()
    original = (base if worker_id == "master" else base.parent) / "prefect-original"
    with closing(sqlite3.connect(f"{original}.lock", timeout=600)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        if not original.exists():
            servers.make_prefect_database(partial := tmp_path_factory.mktemp("database"))
            partial.rename(original)
    return lambda: shutil.copytree(original, tmp_path_factory.mktemp("prefect"), dirs_exist_ok=True)


@pytest.fixture(scope="session")
def prefect_server(new_prefect_home):
    with servers.prefect_server(new_prefect_home(), os.environ) as url:
        yield url


@pytest.fixture
def prefect_api(prefect_server, monkeypatch):
    """The address of the one Prefect server, set for this process and those that it starts."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", prefect_server)
    with temporary_settings({PREFECT_API_URL: prefect_server}):
        yield prefect_server


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    weed = shutil.which("weed") or pytest.skip("SeaweedFS (weed) is not on PATH")
    with servers.s3_server(weed, tmp_path_factory.mktemp("s3"), {**os.environ, **S3_KEYS}) as url:
        yield url


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An empty bucket, as `s3://bucket`, with the usual AWS variables set to reach it."""
    from pyarrow.fs import S3FileSystem

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        if name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    variables = {"AWS_ENDPOINT_URL": s3_server, "AWS_REGION": "us-east-1", "AWS_ALLOW_HTTP": "true"}
    for name, value in {**S3_KEYS, **variables}.items():
        monkeypatch.setenv(name, value)
    bucket = f"test-{uuid.uuid4().hex[:12]}"
    S3FileSystem(
        access_key=S3_KEYS["AWS_ACCESS_KEY_ID"],
        secret_key=S3_KEYS["AWS_SECRET_ACCESS_KEY"],
        endpoint_override=s3_server,
        region="us-east-1",
        allow_bucket_creation=True,
    ).create_dir(bucket)
    return f"s3://{bucket}"


@pytest.fixture(scope="session")
def gcs_server(tmp_path_factory):
    with servers.gcs_server(tmp_path_factory.mktemp("gcs"), "tests") as host:
        yield host


@pytest.fixture
def gcs(gcs_server, monkeypatch):
    """An empty folder in the emulator, which also stands in for the metadata server."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_server)
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"):
        monkeypatch.setenv(name, gcs_server)
    return f"gs://tests/{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def azure_server(tmp_path_factory):
    azurite = shutil.which("azurite-blob") or pytest.skip("Azurite (azurite-blob) is not on PATH")
    with servers.azure_server(azurite, tmp_path_factory.mktemp("azure"), "tests", AZURE_KEY) as url:
        yield url


@pytest.fixture
def azure(azure_server, monkeypatch):
    """An empty container. With a key at hand, no client looks for other credentials."""
    from pr_metrics import storage

    settings = f"AccountName=tests;AccountKey={AZURE_KEY};BlobEndpoint={azure_server};"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", settings)
    files, container = storage.file_system(f"az://test-{uuid.uuid4().hex[:12]}")
    files.create_dir(container)
    return f"az://{container}"


@pytest.fixture(scope="session")
def postgres_server():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    initdb = found[0] or pytest.skip("PostgreSQL (initdb) is not installed")
    with servers.postgres_server(Path(initdb).resolve().parent, uuid.uuid4().hex) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. Per module, since Playwright holds this thread's event loop."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=quiet)
        yield launched
        launched.close()


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, from an empty folder."""
    from cases import command

    monkeypatch.chdir(tmp_path)
    return lambda *arguments: command(capsys, *arguments)


@pytest.fixture
def webhook(monkeypatch):
    """The bodies that a webhook on 127.0.0.1 receives. ALERT_URL holds its address."""
    with servers.web_server() as (address, bodies):
        monkeypatch.setenv("ALERT_URL", f"json://{address}/secret-path")
        yield bodies


@pytest.fixture(params=["in Python", "compiled"])
def both_ways(request, monkeypatch):
    """Runs a test with every loop in Python, which checks each index, and with all compiled."""
    for name in ("LOAD_AFTER", "COMPILE_AFTER"):
        limit = 0 if request.param == "compiled" else float("inf")
        monkeypatch.setattr(f"pr_metrics.plumbing.loops.{name}", limit)
    if request.param != "compiled":
        request.getfixturevalue("every_loop")


@pytest.fixture
def three_workers(monkeypatch):
    """Shares the smallest table out as a cluster shares a large one, and lists the jobs' names."""
    from pr_metrics.plumbing.jobs import LocalRunner

    names, run = [], LocalRunner.map

    def sent(self, jobs):
        names.extend(job.name for job in jobs)
        return ((job, pickle.loads(pickle.dumps(found))) for job, found in run(self, jobs))

    monkeypatch.setattr(LocalRunner, "processes", lambda _: 3)
    monkeypatch.setattr(LocalRunner, "map", sent)
    monkeypatch.setattr("pr_metrics.passes.sharing.LEAST_SHARE", 1)
    monkeypatch.setattr("pr_metrics.storage.sorted_rows._MARK_EVERY", 4)
    for module in ("parts", "dealing"):
        monkeypatch.setattr(f"pr_metrics.datasets.{module}._LEAST_BYTES", 1)
    return names


@pytest.fixture
def every_loop(monkeypatch):
    """Also runs the loops for which numpy stands in while they are not compiled."""
    run = "pr_metrics.plumbing.loops.Loop.run_if_compiled"
    monkeypatch.setattr(run, lambda loop, *arguments: loop(*arguments) is not None)
    monkeypatch.setattr("pr_metrics.plumbing.loops.Loop.is_worth_preparing", lambda *_: True)
