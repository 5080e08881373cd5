"""What a config's series of runs remembers beyond its runs: references, and what was accepted.

It lies in OUTPUT/references, where `keep` deletes nothing. Where that file is absent, as after an
upgrade, the references are taken from the checks of the stored runs.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import polars as pl

from pr_metrics import storage
from pr_metrics.config.gates import Gate
from pr_metrics.config.plan import digest
from pr_metrics.errors import ConfigError, DataError
from pr_metrics.gates.check import Check, Estimate, Mix, Reference
from pr_metrics.gates.holding import MIX
from pr_metrics.gates.references import Mark, measure_of, of_rows
from pr_metrics.gates.selection import slice_in
from pr_metrics.gates.sentences import title
from pr_metrics.store.catalog import Catalog
from pr_metrics.store.formats import FORMAT_VERSION
from pr_metrics.store.runs import read_manifest, read_table

_MOST_RUNS_READ = 100


@dataclass(frozen=True)
class Acceptance:
    """Someone took a run's values as the baseline and the references."""

    run_id: str
    as_of: str
    """The day of that run."""
    day: str
    """The day on which it was accepted."""
    reason: str
    made: str
    """Sorts among the ids of runs, by when it was made."""

    def __str__(self) -> str:
        return f"accepted on {self.day}: {self.reason}"


@dataclass
class Series:
    marks: list[Mark] = field(default_factory=list)
    acceptances: list[Acceptance] = field(default_factory=list)

    def last_acceptance(self, as_of: str) -> Acceptance | None:
        """The latest one that holds for a run of that day."""
        earlier = (accepted for accepted in self.acceptances if accepted.as_of <= as_of)
        return max(earlier, key=lambda accepted: accepted.made, default=None)


def read_series(catalog: Catalog, name: str, without: str | None = None) -> Series:
    """`without` is the id of a run that is about to add its own marks."""
    if (series := stored_series(catalog.output, name)) is None:
        return Series(list(_marks_in_runs(catalog, name, without)))
    return series


def stored_series(output: str, name: str) -> Series | None:
    location = _location(output, name)
    try:
        stored = json.loads(storage.read_bytes(location))
        if stored["format_version"] > FORMAT_VERSION:
            raise ConfigError(f"{location} is from a later version of pr-metrics. Upgrade.")
        accepted = [Acceptance(**fields) for fields in stored["acceptances"]]
        return Series([_mark_from(mark) for mark in stored["marks"]], accepted)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise DataError(
            f"{location} is damaged. Restore it, or remove it to have the references taken from "
            "the stored runs."
        ) from None


def acceptances(output: str, name: str) -> list[Acceptance]:
    return (stored_series(output, name) or Series()).acceptances


def add_to_series(
    catalog: Catalog, name: str, marks: Iterable[Mark], acceptance: Acceptance | None = None
) -> None:
    """Reads the series again first, so that what another run added meanwhile stays."""
    # Several limits may be about one value.
    new = {(m.dataset, m.model, m.measure, m.reference.estimate.value): m for m in marks}
    series = read_series(catalog, name, next((mark.made for mark in new.values()), None))
    content = {
        "format_version": FORMAT_VERSION,
        "name": name,
        "acceptances": [asdict(a) for a in (*series.acceptances, acceptance) if a],
        "marks": [_stored(mark) for mark in (*series.marks, *new.values())],
    }
    if content["marks"] or content["acceptances"]:
        location = _location(catalog.output, name)
        storage.write_bytes(location, json.dumps(content).encode(), durable=True)


def _location(output: str, name: str) -> str:
    return storage.join(output, "references", f"{digest([name])}.json")


def _stored(mark: Mark) -> dict[str, Any]:
    reference, estimate = mark.reference, mark.reference.estimate
    mix = estimate.mix and [estimate.mix.value, estimate.mix.strata.to_dict(as_series=False)]
    return {
        **{key: getattr(mark, key) for key in ("dataset", "model", "measure", "made")},
        **{key: getattr(reference, key) for key in ("day", "origin")},
        **{key: getattr(estimate, key) for key in ("value", "measured_on", "support", "evidence")},
        "few_groups": estimate.few_groups,
        "bias": estimate.bias,
        "mix": mix,
    }


def _mark_from(stored: Mapping[str, Any]) -> Mark:
    mix = stored["mix"] and Mix(stored["mix"][0], pl.DataFrame(stored["mix"][1], MIX))
    sizes = stored["value"], stored["measured_on"], stored["support"]
    test = tuple(stored["evidence"]), stored["few_groups"]
    estimate = Estimate(*sizes, *test, mix, bias=stored.get("bias", 0))
    reference = Reference(estimate, stored["day"], stored["origin"])
    return Mark(stored["dataset"], stored["model"], stored["measure"], reference, stored["made"])


def _marks_in_runs(catalog: Catalog, name: str, without: str | None) -> Iterator[Mark]:
    """For each check of a drop: the value that it was last held against, or that last passed."""
    runs = [run for run in catalog.entries(name) if run.has_drops and run.run_id != without]
    marks: dict[tuple[object, ...], Mark] = {}
    for run in catalog.whole(runs[-_MOST_RUNS_READ:]):
        # Damage to an old run must not stop a new one.
        with suppress(DataError):
            for check, row in _drops_in(catalog.folder(run)):
                key = check.dataset, check.model, measure_of(check)
                has_passed = row["status"] == run.status == "passed"
                before = row["value"] if has_passed else row["baseline_value"]
                is_first = key not in marks and row["status"] == "skipped" and before is None
                values = row.get("reference_value"), before, row["value"] if is_first else None
                value = next((value for value in values if value is not None), None)
                rows = row["measured_on"] or 0
                if value is not None and rows >= max(check.gate.min_support, 1):
                    estimate = of_rows(
                        check.gate.entry, Estimate(value, rows, row["support"]), rows
                    )
                    day = str(row.get("reference_day") or run.as_of)
                    marks[key] = Mark(*key, Reference(estimate, day, "first"), run.run_id)
    yield from marks.values()


def _drops_in(folder: str) -> Iterator[tuple[Check, dict[str, Any]]]:
    """A run does not keep the mix that `holding` needs, so those checks are left out."""
    config = read_manifest(folder)["config"]
    custom = config.get("custom_metrics", {})
    gates = (Gate.model_validate(gate).knowing(custom) for gate in config["gates"])
    by_title = {(title(gate), gate.metric): gate for gate in gates if not gate.holding}
    for row in read_table(folder, "gates").drop_nulls("slice").iter_rows(named=True):
        if gate := by_title.get((row["gate"], row["metric"])):
            whose = row["dataset"], row["model"], slice_in(row), row["class"], row["average"]
            if (check := Check(gate, row["kind"], *whose)).is_drop:
                yield check, row
