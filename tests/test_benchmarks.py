"""The benchmarks stay alive: at a tiny size, each still runs and agrees with its peer."""

import subprocess
import sys

import polars as pl
import pytest
from cases import ROOT

from benchmarks import BENCHMARKS, bootstrap

NEEDS = {"dask": "prefect_api", "page": "browser"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmarks")


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_runs(name, data, request):
    if name in NEEDS:
        request.getfixturevalue(NEEDS[name])
    command = [sys.executable, "-m", "benchmarks", name, "--tiny", "--data", data]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.strip().splitlines()) > 1


def test_the_paired_test_agrees_with_a_bootstrap_on_real_tables(shared_data):
    found = bootstrap.comparisons(1000)
    large = found.filter(pl.col("support") >= 100)
    assert large.height >= 30 and large["width"].is_between(0.85, 1.15).all()
    assert not (found["ours"] & ~found["theirs"]).any()
