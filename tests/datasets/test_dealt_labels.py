"""On a cluster no worker loads a whole truth table, and each row still gets its own label."""

from pathlib import Path
from threading import current_thread
from types import SimpleNamespace

import cloudpickle
import numpy as np
import polars as pl
import pytest
from cases import assert_same_reports, evaluate, findings, row, write
from logs import day
from sklearn.metrics import average_precision_score

from pr_metrics import storage
from pr_metrics.datasets import dealing, dealt_labels
from pr_metrics.errors import DamagedError, UnreadableError
from pr_metrics.passes import post, sharing
from pr_metrics.plumbing.jobs import Job
from pr_metrics.rows import truth

KEYS = {"columns": {"id": "id", "label": "label", "score": "score"}, "as_of": day(3)}


@pytest.fixture
def loaded_whole(monkeypatch):
    """Has an entry for each time that a worker loads all labels. Jobs travel as on a cluster."""
    calls, load = [], truth._load

    def noting(sources, *rest):
        calls.extend(source for source in sources[:1] if not source.dealt)
        return load(sources, *rest)

    monkeypatch.setattr(truth, "_load", noting)
    monkeypatch.setattr(
        Job, "__call__", lambda job: cloudpickle.loads(cloudpickle.dumps(job.work))()
    )
    return calls


def deliver(folder, seed=0, spoil=lambda labels: labels):
    """Labels are revised, some come too late, and each side has ids that the other lacks."""
    rng = np.random.default_rng(seed)
    ids = pl.Series("id", rng.permutation(600)).cast(pl.String)
    ids = ids if seed % 2 else ids.replace({f"{n}": f"secret-{n}" for n in range(0, 600, 2)})
    scores = pl.DataFrame({"id": ids[:400], "score": rng.random(400)})
    labels = pl.DataFrame(
        {
            "id": ids.gather(rng.integers(50, 600, 1500)),
            "label": rng.integers(0, 2, 1500),
            "given": [day(int(n)) for n in rng.integers(0, 6, 1500)],
        }
    ).unique(["id", "given"], maintain_order=True)
    for name, table, size in (("labels", spoil(labels), 300), ("scores", scores, 70)):
        for number, piece in enumerate(table.iter_slices(size)):
            write(folder / f"{name}/{number}.{'csv' if number % 2 else 'parquet'}", piece)
    last = labels.filter(pl.col("given") <= day(3)).sort("given").unique("id", keep="last")
    return scores.join(last, on="id")


def settings(folder):
    labels = {"path": str(folder / "labels/*"), "time": "given"}
    return KEYS | {"datasets": {"data": {"path": str(folder / "scores/*"), "truth": labels}}}


@pytest.mark.parametrize("seed", range(2))
def test_each_row_gets_the_label_that_a_join_gives_it(seed, tmp_path, request, loaded_whole):
    both, keys = deliver(tmp_path, seed), settings(tmp_path) | {"metrics": ["average_precision"]}
    alone, jobs = evaluate(None, **keys), request.getfixturevalue("three_workers")
    loaded_whole.clear()
    result = evaluate(None, output=tmp_path / "out", **keys)
    assert "join the labels of data 3/3" in jobs and not loaded_whole
    found = row(result.summary, 1)
    assert (result.manifest["rows"], found["support"]) == (both.height, both["label"].sum())
    expected = average_precision_score(both["label"], both["score"])
    assert found["average_precision"] == pytest.approx(expected, abs=1e-12)
    assert_same_reports(result, alone, ("metrics", "validation", "coverage"))
    # The counts must not serve once more labels have come.
    later = keys | {"as_of": day(4)}
    assert_same_reports(evaluate(None, output=tmp_path / "out", **later), evaluate(None, **later))


def test_what_workers_hand_each_other_holds_no_id_and_goes(tmp_path, three_workers, monkeypatch):
    contents, write_spare = {}, storage.write_spare

    def noting(location, *rest):
        write_spare(location, *rest)
        contents[location] = Path(location).read_bytes()

    monkeypatch.setattr(
        "pr_metrics.count.row_files.storage", SimpleNamespace(join=storage.join, write_spare=noting)
    )
    deliver(tmp_path)
    evaluate(None, output=tmp_path / "out", **settings(tmp_path))
    assert len(contents) > 3 and not any(b"secret" in content for content in contents.values())
    handed = {name for name in contents if not name.endswith((".keys", ".rows"))}
    assert len(handed) > 20 and not set(map(str, (tmp_path / "out").rglob("*"))) & handed


def test_a_parcel_that_has_changed_is_never_opened(tmp_path):
    frame = pl.DataFrame({"id": ["secret"] * 9})
    (parcel,) = post.Post(str(tmp_path), "ours").send([frame])
    assert parcel.opened().equals(frame) and repr(parcel.key) not in repr(parcel)
    content = bytearray(Path(parcel.file).read_bytes())
    content[parcel.start + parcel.size // 2] ^= 1
    Path(parcel.file).write_bytes(content)
    with pytest.raises(DamagedError):
        parcel.opened()


def test_files_of_labels_may_differ_in_the_type_of_a_column(tmp_path, request, loaded_whole):
    def with_tier(labels):
        return labels.with_columns(tier=pl.int_range(pl.len()) % 3)

    deliver(tmp_path, spoil=with_tier)
    keys = settings(tmp_path) | {"slices": ["tier"]}
    alone, _ = evaluate(None, **keys), request.getfixturevalue("three_workers")
    loaded_whole.clear()
    assert_same_reports(evaluate(None, **keys), alone, ("metrics", "coverage"))
    assert alone.metrics["slice"].n_unique() > 3 and not loaded_whole


@pytest.mark.parametrize(
    "spoil",
    [
        lambda labels: pl.concat([labels, labels.filter(given=day(1)).head(1)]),
        lambda labels: labels.with_columns(labels["label"].scatter(700, None)),
    ],
    ids=["repeated", "null"],
)
def test_faults_of_the_labels_are_named_as_on_one_machine(spoil, tmp_path, request, loaded_whole):
    deliver(tmp_path, spoil=spoil)
    alone = findings(None, **settings(tmp_path))
    request.getfixturevalue("three_workers")
    loaded_whole.clear()
    assert findings(None, **settings(tmp_path)).equals(alone) and not loaded_whole


@pytest.mark.parametrize("harm", ["out of reach", "deleted", "other hashes"])
def test_workers_that_cannot_share_load_all(
    harm, tmp_path, three_workers, loaded_whole, monkeypatch
):
    both, deal = deliver(tmp_path), dealt_labels._dealt

    def deleting(*arguments):
        parts = deal(*arguments)
        for file in (tmp_path / "out/cache").glob("*/*"):
            file.unlink()
        return parts

    if harm == "deleted":
        monkeypatch.setattr(dealt_labels, "_dealt", deleting)
    elif harm == "other hashes":
        ours = current_thread()
        monkeypatch.setattr(sharing, "hash_in_use", lambda: int(current_thread() is ours))
    else:
        monkeypatch.setattr(post, "is_within_reach", lambda _: False)
    result = evaluate(None, output=tmp_path / "out", **settings(tmp_path))
    assert loaded_whole and row(result.summary, 1)["support"] == both["label"].sum()


def test_an_id_that_a_sample_marks_as_text_meets_its_row(tmp_path, request, loaded_whole):
    rows = pl.DataFrame({"id": [f"00{n}" for n in range(300)], "score": np.arange(300) / 300})
    for number, piece in enumerate(rows.iter_slices(100)):
        write(tmp_path / f"scores/{number}.parquet", piece)
    sample = rows.select(id="'" + pl.col("id"), chance=0.5)[::2]
    labels = write(tmp_path / "sample.csv", sample.with_columns(label=pl.int_range(150) % 2))
    keys = {"datasets": {"data": {"path": str(tmp_path / "scores"), "truth": labels}}}
    keys |= {"columns": KEYS["columns"], "labelled": {"chance": "chance"}}
    request.getfixturevalue("three_workers")
    assert evaluate(None, **keys).manifest["rows"] == 150 and not loaded_whole


def test_ids_that_cannot_be_dealt_out_lose_no_label(tmp_path, three_workers, monkeypatch):
    both, read = deliver(tmp_path), dealing.unchecked_frames

    def failing(source, *rest):
        if source.path.endswith("scores/2.parquet"):
            raise UnreadableError("not this time")
        return read(source, *rest)

    monkeypatch.setattr(dealing, "unchecked_frames", failing)
    assert evaluate(None, **settings(tmp_path)).manifest["rows"] == both.height
