"""From TREC files to numbers, against pytrec_eval and ranx.

    python -m benchmarks.retrieval [--tiny] [--repeats N]

Each side runs in a process of its own, so its time includes Python's start and its imports.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

RANKS = (10, 100)
NAMES = {
    ("average_precision", None): ("map", "map"),
    ("r_precision", None): ("Rprec", "r-precision"),
    ("reciprocal_rank", None): ("recip_rank", "mrr"),
    ("ndcg", None): ("ndcg", "ndcg"),
    **{("precision", k): (f"P_{k}", f"precision@{k}") for k in RANKS},
    **{("recall", k): (f"recall_{k}", f"recall@{k}") for k in RANKS},
    **{("ndcg", k): (f"ndcg_cut_{k}", f"ndcg@{k}") for k in RANKS},
}
"""Our metric and rank, with pytrec_eval's name and ranx's."""


def write_files(folder: str, queries: str, depth: str) -> None:
    """No scores tie, since ranx orders ties in its own way. Early results are judged more often."""
    import numpy as np
    import polars as pl

    rng, shape = np.random.default_rng(0), (int(queries), int(depth))
    ranks = np.tile(np.arange(1, shape[1] + 1), shape[0])
    items = (rng.integers(0, 8_841_823, (shape[0], 1)) + np.arange(shape[1]) * 7919) % 8_841_823
    run = pl.DataFrame(
        {
            "query": rng.permutation(10**6)[: shape[0]].repeat(shape[1]),
            "Q0": "Q0",
            "item": "D" + pl.Series(items.ravel()).cast(pl.String),
            "rank": ranks,
            "score": rng.integers(1, 400, shape).cumsum(axis=1)[:, ::-1].ravel() / 10_000,
            "name": "engine",
        }
    )
    run.write_csv(Path(folder, "run.trec"), separator=" ", include_header=False)
    returned = run.filter(rng.random(run.height) < 4 / (ranks + 3))
    missed = run.filter(pl.col("rank") <= 3).with_columns(item="X" + pl.col("item"))
    qrels = pl.concat([returned, missed]).sort("query").select("query", pl.lit(0), "item")
    qrels = qrels.with_columns(grade=rng.integers(0, 4, qrels.height))
    qrels.write_csv(Path(folder, "judged.qrels"), separator=" ", include_header=False)


def with_pr_metrics(run: str, qrels: str) -> list[float]:
    import pr_metrics

    config = {
        "task": "retrieval",
        "datasets": {"run": {"path": run, "truth": qrels, "format": "trec"}},
        "ranks": RANKS,
        "metrics": [name for name, k in NAMES if k is None],
    }
    means = pr_metrics.evaluate(config).metrics.filter(average="macro").to_dicts()
    by_rank = {row["k"]: row for row in means}
    return [by_rank[k][name] for name, k in NAMES]


def with_pytrec_eval(run: str, qrels: str) -> list[float]:
    import pytrec_eval

    names = [name for name, _ in NAMES.values()]
    with open(qrels) as judged, open(run) as returned:
        evaluator = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(judged), set(names))
        found = evaluator.evaluate(pytrec_eval.parse_run(returned)).values()
    return [sum(query[name] for query in found) / len(found) for name in names]


def with_ranx(run: str, qrels: str) -> list[float]:
    import ranx

    names = [name for _, name in NAMES.values()]
    judged, returned = ranx.Qrels.from_file(qrels, "trec"), ranx.Run.from_file(run, "trec")
    found = ranx.evaluate(judged, returned, names)
    return [float(found[name]) for name in names]


SIDES = {"pr-metrics": with_pr_metrics, "pytrec_eval": with_pytrec_eval, "ranx": with_ranx}
WORK = {"write": write_files, **SIDES}


def measured(*arguments: str) -> tuple[list[float], float, float, float]:
    """The numbers, seconds of wall time and of CPU time, and the peak memory in MB."""
    line = [sys.executable, "-W", "ignore", "-m", "benchmarks.retrieval", "--work", *arguments]
    start = time.perf_counter()
    with subprocess.Popen(line, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"{arguments[0]} failed.")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return json.loads(output), seconds, usage.ru_utime + usage.ru_stime, megabytes


def compare(queries: int, depth: int, repeats: int) -> None:
    with TemporaryDirectory(prefix="pr-metrics-") as folder:
        measured("write", folder, str(queries), str(depth))
        files = [os.path.join(folder, name) for name in ("run.trec", "judged.qrels")]
        # This round is not timed. It also fills the page cache, and lets ranx compile.
        numbers = {side: measured(side, *files)[0] for side in SIDES}
        for side, theirs in numbers.items():
            for key, one, other in zip(NAMES, numbers["pr-metrics"], theirs, strict=True):
                if not abs(one - other) < 1e-9:
                    raise SystemExit(f"{key}: pr-metrics gives {one}, and {side} {other}.")
        rounds = [{side: measured(side, *files)[1:] for side in SIDES} for _ in range(repeats)]
    print(f"{queries:,} queries of {depth:,} results: {len(NAMES)} means agree on all sides.")
    print(f"{f'median of {repeats}':<12}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'wall / ours':>13}")
    ours = median(one["pr-metrics"][0] for one in rounds)
    for side in SIDES:
        wall, cpu, peak = map(median, zip(*(one[side] for one in rounds), strict=True))
        print(f"{side:<12}{wall:>8.1f}{cpu:>8.1f}{peak:>9,.0f}{wall / ours:>13.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true", help="only show that it runs and agrees")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work", nargs="+", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.work:
        print(json.dumps(WORK[given.work[0]](*given.work[1:])))
    else:
        compare(*((20, 150, 1) if given.tiny else (7000, 1000, given.repeats)))


if __name__ == "__main__":
    main()
