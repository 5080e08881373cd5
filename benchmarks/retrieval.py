"""From TREC files to numbers, beside pytrec_eval and ranx."""

from functools import partial
from importlib.util import find_spec

from benchmarks.harness import agree, report

RUN, QRELS = "run.trec", "judged.qrels"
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


def write_files(folder, shape):
    """No scores tie, since ranx orders ties in its own way. Early results are judged more often."""
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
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
    run.write_csv(folder / RUN, separator=" ", include_header=False)
    returned = run.filter(rng.random(run.height) < 4 / (ranks + 3))
    missed = run.filter(pl.col("rank") <= 3).with_columns(item="X" + pl.col("item"))
    qrels = pl.concat([returned, missed]).sort("query").select("query", pl.lit(0), "item")
    qrels = qrels.with_columns(grade=rng.integers(0, 4, qrels.height))
    qrels.write_csv(folder / QRELS, separator=" ", include_header=False)


def our_side(run, qrels):
    import pr_metrics

    evaluate = pr_metrics.evaluate
    config = {
        "task": "retrieval",
        "datasets": {"run": {"path": run, "truth": qrels, "format": "trec"}},
        "ranks": RANKS,
        "metrics": [name for name, k in NAMES if k is None],
    }
    yield
    metrics = evaluate(config).metrics
    yield
    by_rank = {row["k"]: row for row in metrics.filter(average="macro").to_dicts()}
    return [by_rank[k][name] for name, k in NAMES]


def pytrec_eval_side(run, qrels):
    import pytrec_eval

    names = [name for name, _ in NAMES.values()]
    yield
    with open(qrels) as judged, open(run) as returned:
        evaluator = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(judged), set(names))
        found = evaluator.evaluate(pytrec_eval.parse_run(returned)).values()
    yield
    return [sum(query[name] for query in found) / len(found) for name in names]


def ranx_side(run, qrels, small):
    import ranx

    names = [name for _, name in NAMES.values()]

    def evaluate(run, qrels):
        judged, returned = ranx.Qrels.from_file(qrels, "trec"), ranx.Run.from_file(run, "trec")
        return ranx.evaluate(judged, returned, names)

    # ranx compiles its code on first use, which is not timed.
    evaluate(*small)
    yield
    found = evaluate(run, qrels)
    yield
    return [found[name] for name in names]


def with_imports(side):
    """`side`, with the clock started before its imports."""
    steps = side()
    yield
    next(steps)
    next(steps)
    yield
    return (yield from steps)


def run(bench):
    def files(name, shape):
        folder = bench.table(name, partial(write_files, shape=shape))
        return str(folder / RUN), str(folder / QRELS)

    shape = bench.size((7000, 1000), (20, 150))
    large, small = files("trec", shape), files("trec-small", (5, 150))
    sides = partial(our_side, *large), partial(pytrec_eval_side, *large)
    own, trec, own_whole, trec_whole = bench.measure(
        *sides, *(partial(with_imports, side) for side in sides), repeats=3
    )
    for other in (trec, own_whole, trec_whole):
        agree(own, other)
    what = f"{shape[0]:,} queries of {shape[1]:,} results"
    report(what, own, "pytrec_eval", trec)
    report("the same with imports", own_whole, "pytrec_eval", trec_whole)
    # ranx takes over a minute to compile.
    if find_spec("ranx") and not bench.tiny:
        (ranx,) = bench.measure(partial(ranx_side, *large, small), repeats=1)
        agree(own, ranx)
        report(what, own, "ranx", ranx)
