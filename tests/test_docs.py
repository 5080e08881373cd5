"""Every command, config and Python example in the manual runs, and its tables are complete."""

import doctest
import glob
import json
import os
import re
import runpy
import shlex
import shutil
import sys
import tempfile
import tomllib
import webbrowser
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from cases import ROOT
from packaging.requirements import Requirement
from pydantic import TypeAdapter, ValidationError

import dev
from benchmarks import BENCHMARKS
from pr_metrics.cli.arguments import parser
from pr_metrics.config.data import Columns, Dataset, TruthSource
from pr_metrics.config.gates import Gate, OperatingPoint
from pr_metrics.config.model import Config, Limits
from pr_metrics.config.reading import ReadOptions
from pr_metrics.config.signs import SIGNS, Kind
from pr_metrics.formulas.catalog import CATALOG
from pr_metrics.schemas.reports import TABLES

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The first two set up an environment, and have tests of their own.
# The fixture `webhook` stands in for the address of alerts.
RUN_ELSEWHERE = ("python dev.py", "pip install", "export ALERT_URL=")


def blocks_of(text):
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def named_files(text):
    """The blocks whose first line names a file, by that name."""
    named = ((re.match(r"# (\S+\.\w+)\n", block), block) for _, block in blocks_of(text))
    return {name[1]: block for name, block in named if name}


def quoted(pattern):
    """The pieces of code within the manual's sentences and tables that fit the pattern."""
    text = "\n".join(page.read_text() for page in PAGES)
    prose = re.sub("^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)
    found = {code for code in re.findall("`([^`\n]+)`", prose) if re.fullmatch(pattern, code)}
    assert found
    return sorted(found)


def run_commands(text, cli):
    """Each line must exit with 0, or as its comment says. Returns what they print."""
    printed = ""
    for line in text.splitlines():
        if line.startswith(RUN_ELSEWHERE):
            continue
        command, _, target = line.partition(" > ")
        program, *words = shlex.split(os.path.expandvars(command), comments=True)
        done = cli(*(match for word in words for match in glob.glob(word) or [word]))
        code = int(line.partition("# exits with ")[2] or 0)
        assert (program, done.code) == ("pr-metrics", code), f"{line}\n{done.out}{done.err}"
        printed += done.out + done.err
        if target:
            Path(target).write_text(done.out)
    return printed


def run_config(text, cli):
    """A first line that names a file saves or changes that file. Any other config must pass."""
    content = yaml.safe_load(text)
    if text.startswith("# .github/"):
        steps = [step for job in content["jobs"].values() for step in job["steps"]]
        return run_commands("\n".join(step["run"] for step in steps if "run" in step), cli)
    how, name = re.match(r"(?:# (added to |changed in |)(\S+\.yaml)\n)?", text).groups()
    if how:
        content = yaml.safe_load(Path(name).read_text()) | content
    if name and how != "added to ":
        Path(name).write_text(yaml.safe_dump(content, sort_keys=False))
        return ""
    Path("configs/page.yaml").write_text(yaml.safe_dump(content))
    command = "pr-metrics evaluate configs/page.yaml --as-of 2026-03-09 --output of-configs"
    return run_commands(command, cli)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_page_runs_from_top_to_bottom(page, tmp_path, cli, request, capsys, monkeypatch, webhook):
    """In a guide or the README, each line of a block of text must be in the output before it."""
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    monkeypatch.setenv("WAREHOUSE_URL", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", bool)
    text, names, printed, served = page.read_text(), {}, "", []
    if re.search("^pr-metrics (run|schedule)", text, re.MULTILINE):
        request.getfixturevalue("prefect_api")
        # Serving never ends. tests/flows/ has the runs that it starts.
        monkeypatch.setattr("prefect.serve", lambda *deployments, **_: served.extend(deployments))
    for language, block in blocks_of(text):
        if language == "python" and block in named_files(text).values():
            assert block in (PLATFORM[name] for name in RUNNERS)
        elif language == "python":
            exec(block, names)
            printed = capsys.readouterr().out
        elif language != "text":
            printed = {"sh": run_commands, "yaml": run_config}[language](block, cli)
        elif page.parent.name != "docs":
            assert [line for line in block.splitlines() if line not in printed] == [], printed
    assert len(webhook) == text.count("export ALERT_URL=")
    assert len(served) == text.count("\npr-metrics schedule")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = (page.parent / target if target else page).read_bytes().decode(errors="ignore")
        titles = re.findall("^#+ (.*)", linked, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
        assert not anchor or anchor in anchors


def in_pytest(file, monkeypatch, cli):
    return lambda day: runpy.run_path(file)["test_the_model"]()


def in_dagster(file, monkeypatch, cli):
    """A stand-in for Dagster, which gives an asset the day as its partition's key."""
    dagster = SimpleNamespace(asset=lambda partitions_def: lambda body: body)
    dagster.DailyPartitionsDefinition = lambda start_date: None
    monkeypatch.setitem(sys.modules, "dagster", dagster)
    return lambda day: runpy.run_path(file)["evaluation"](SimpleNamespace(partition_key=day))


def in_airflow(file, monkeypatch, cli):
    """A stand-in for Airflow, which fills the day into a command and fails it by its exit code."""
    tasks = []
    task = SimpleNamespace(bash=lambda cwd: lambda body: lambda: tasks.append((cwd, body())))
    sdk = SimpleNamespace(dag=lambda schedule: lambda body: body, task=task)
    monkeypatch.setitem(sys.modules, "airflow.sdk", sdk)
    runpy.run_path(file)
    ((folder, command),) = tasks
    monkeypatch.chdir(folder)
    return lambda day: run_commands(
        command.removeprefix(".venv/bin/").replace("{{ ds }}", day), cli
    )


PLATFORM = named_files((ROOT / "docs/guides/platform.md").read_text())
RUNNERS = {"test_model.py": in_pytest, "dags/evaluation.py": in_airflow, "assets.py": in_dagster}


@pytest.mark.parametrize("name", RUNNERS)
def test_the_code_for_another_runner_fails_with_the_gate(name, tmp_path, monkeypatch, cli):
    monkeypatch.delenv("REPORTS", raising=False)
    shutil.copytree(ROOT / "configs/data/tumours", "configs/data/tumours")
    for file, block in PLATFORM.items():
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_text(block)
    run = RUNNERS[name](str(tmp_path / name), monkeypatch, cli)
    run("2026-03-09")
    latest = json.loads(Path("reports/latest.json").read_text())
    assert latest["status"] == "passed"
    assert (latest["as_of"] == "2026-03-09") is (name != "test_model.py")
    Path("base.yaml").write_text(PLATFORM["base.yaml"].replace("min: 0.85", "min: 0.99"))
    with pytest.raises(AssertionError, match="finds tumours"):
        run("2026-03-10")


def test_the_first_command_of_the_readme_runs_the_example(tmp_path, monkeypatch, prefect_api):
    """The environment of the tests stands in for the one that dev.py would set up."""
    monkeypatch.setattr(dev, "install", lambda: None)
    monkeypatch.setattr(dev, "BIN", Path(sys.executable).parent)
    assert dev.main("example", "--output", str(tmp_path)) == 0
    assert json.loads((tmp_path / "latest.json").read_text())["name"] == "tumours"


def test_the_lowest_pins_are_the_start_of_every_declared_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    lines = [*project["dependencies"], *extras["dask"], *extras["delta"], *extras["detection"]]
    needs = [*map(Requirement, [*lines, *extras["iceberg"], *extras["mlflow"]])]
    lows = [[one.version for one in need.specifier if one.operator == ">="] for need in needs]
    assert dev.lowest_pins() == [f"{n.name}=={low}" for n, (low,) in zip(needs, lows, strict=True)]


def test_the_commands_within_sentences_are_understood():
    """Some name only the command, and a word in capitals stands for a value."""
    for command in quoted(r"pr-metrics \w+ [^-].*"):
        words = ["9" if word == "N" else word for word in command.split()]
        assert parser().parse_args(words[1:]).command == words[1]


def test_the_benchmarks_and_extras_that_are_named_exist():
    names = {name for command in quoted("python dev.py bench .*") for name in command.split()[3:]}
    assert {name for name in names if re.fullmatch("[a-z][a-z-]*", name)} <= set(BENCHMARKS)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = {re.search(r"\[(.*)]", line)[1] for line in quoted(r"pip install .\.\[.*")}
    assert extras <= set(project["optional-dependencies"])


def is_setting(text):
    """Whether some section of a config takes this key with this value."""
    ((path, value),) = yaml.safe_load(text).items()
    if path == "notify.repeat_days":
        path, value = "notify", {"url_from": "ALERT_URL", "repeat_days": value}
    if path == "miss":
        path, value = "costs", {"false_alarm": 1, "miss": value}
    for section in (Config, Gate, OperatingPoint, Dataset, TruthSource, Columns):
        if field := dict(zip(keys_of(section), section.model_fields.values(), strict=True)).get(
            path
        ):
            with suppress(ValidationError):
                TypeAdapter(field.rebuild_annotation()).validate_python(value)
                return True
    return False


def test_the_settings_within_sentences_are_valid():
    settings = [text.replace("{NAME: warn", "{all: warn") for text in quoted(r"[a-z_.]+: .+")]
    assert [text for text in settings if not is_setting(text)] == []
    assert not is_setting("keep: {dyas: 90}") and not is_setting("evidence: to_win")


def keys_of(model):
    return [field.alias or name for name, field in model.model_fields.items()]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("metrics", CATALOG),
        ("config", keys_of(Config)),
        ("gates", keys_of(Gate)),
        ("input", [*keys_of(ReadOptions), *keys_of(Limits)]),
        ("doubts", [name for name, sign in SIGNS.items() if sign.kind is not Kind.ALLOWED]),
        ("reports", TABLES),
    ],
)
def test_a_page_names_all_that_there_is(page, names):
    text = (ROOT / f"docs/{page}.md").read_text()
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_examples_in_docstrings_run():
    files = [one for one in (ROOT / "pr_metrics").rglob("*.py") if b">>> " in one.read_bytes()]
    names = (".".join(one.relative_to(ROOT).with_suffix("").parts) for one in files)
    outcomes = [doctest.testmod(import_module(name)) for name in names]
    assert outcomes and all(one.attempted and not one.failed for one in outcomes)
