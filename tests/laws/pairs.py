"""Cases in which every two features meet, and the files and the config of each.

To add a feature, list its forms in FEATURES, and let `Case` write it. If it cannot go with another,
say so in `is_refused` or `is_senseless`.
"""

import shutil
from dataclasses import replace
from datetime import date, timedelta
from fractions import Fraction
from itertools import combinations, product
from random import Random

import polars as pl
from plain import Unit

FEATURES = {
    "weights": [None, "column", "by class"],
    "groups": [None, "many", "two"],
    "slices": [None, "column", "cross"],
    "truth": [None, "table", "renamed", "revised", "alike", "position"],
    "window": [None, "column", "folders"],
    "models": [None, "columns", "rows", "files"],
    "lost": [None, "set aside", "no prediction", "null label"],
    "aggregate": [None, "pooled", "mean", "worst"],
    "limit": ["min", "max", "max_gap", "max_drop"],
    "cache": [None, "warm"],
    "memory": [None, "tiny"],
    "workers": [None, "three"],
    "floats": [None, "mixed"],
    "labelled": [None, "chance", "by"],
}
SLOW = ("cache", "memory", "workers")
"""A case takes these only where that brings a new pair."""
UNITS_A_DAY = 40
IN_TRUTH = ("g", "team", "w")
"""What the truth table that is "renamed" holds in place of the predictions."""
DAYS = (1, 2, 3)
"""The days that count. Under a window, days 0 and 4 are there too."""


def is_refused(task, forms):
    """Tell whether the config is refused. `forms` may have only some of the features."""
    has = forms.get
    return bool(
        (has("weights") and task.name in ("retrieval", "spans", "detection"))
        or (has("weights") == "by class" and task.name == "multilabel")
        or (has("labelled") and task.name not in ("binary", "multiclass", "multilabel"))
        or (has("labelled") and has("truth") == "position")
        or (has("groups") and task.name == "retrieval")
        or (task.name == "detection" and not has("truth", "table"))
        or (has("truth") == "position" and (task.has_rows_of_its_own or has("models") == "rows"))
    )


def is_senseless(forms):
    """Tell whether one of the forms needs something that another takes away."""
    has = forms.get
    return (
        (has("limit") == "max_gap" and not has("slices", True))
        or (has("limit") == "max_drop" and not has("models", True))
        or (has("lost") == "no prediction" and has("truth", True) in (None, "position"))
        or bool(has("labelled") and has("lost") == "null label")
        or (has("truth") == "position" and (has("window") == "folders" or bool(has("floats"))))
    )


def pairs_of(forms):
    return set(combinations(forms.items(), 2))


def covering(task):
    """Choose a few cases that hold every pair of forms that the task takes."""
    random = Random(type(task).__name__)

    def is_possible(forms):
        return not (is_refused(task, forms) or is_senseless(forms))

    every = [
        ((first, own), (second, other))
        for first, second in combinations(FEATURES, 2)
        for own, other in product(FEATURES[first], FEATURES[second])
        if is_possible({first: own, second: other})
    ]
    left = set(every)

    def candidate():
        forms = dict(random.choice([pair for pair in every if pair in left]))
        for name in random.sample(list(FEATURES), len(FEATURES)):
            if name not in forms:
                options = [form for form in FEATURES[name] if is_possible(forms | {name: form})]
                if name not in SLOW:
                    random.shuffle(options)
                forms[name] = max(options, key=lambda form: gain(forms, (name, form)))
        return {name: forms[name] for name in FEATURES}

    def gain(forms, new):
        return sum((old, new) in left or (new, old) in left for old in forms.items())

    while left:
        forms = max((candidate() for _ in range(4)), key=lambda f: len(pairs_of(f) & left))
        left -= pairs_of(forms)
        yield forms


def day_of(number):
    return date(2026, 3, 1) + timedelta(number)


class Case:
    """Seeded units, written as files in the way that `forms` says."""

    def __init__(self, task, forms, folder):
        self.task, self.folder = task, folder
        self.forms = dict.fromkeys(FEATURES) | forms
        vars(self).update({f"{name}_form": form for name, form in self.forms.items()})
        self.random = Random(f"{type(task).__name__} {forms}")
        self.models = ["old", "new"] if self.models_form else ["model"]
        self.slicings = {None: [], "column": [("g",)], "cross": [("g",), ("g", "h")]}[
            self.slices_form
        ]
        self.methods = [self.aggregate_form] * bool(self.aggregate_form)
        self.methods += ["weighted"] * (self.aggregate_form == "mean" and not self.labelled_form)
        days = range(5) if self.window_form else DAYS
        self.units = {
            name: [
                self._unit(1000 * number + 100 * day + place, day)
                for day in days
                for place in range(UNITS_A_DAY + 10 * number)
            ]
            for number, name in enumerate(["north", "south"] if self.aggregate_form else ["north"])
        }
        self.unlucky = next(u for u in self.units["north"] if u.day == 2 and len(u.shared))
        """The unit to which `lost` happens."""

    def _unit(self, number, day):
        task, random = self.task, self.random
        truth = task.truth(random)
        shared = task.shared(random, truth)
        outputs = {m: [task.output(random, truth, row) for row in shared] for m in self.models}
        slices = {"g": "xy"[number % 2], "h": "uv"[number // 2 % 2]}
        unit = Unit(number, day, slices, truth, shared, outputs)
        if self.weights_form == "column":
            unit.weight = Fraction(random.randint(2, 6), 4)
        elif self.weights_form == "by class" and task.class_of(unit) == self._heavy_class:
            unit.weight = Fraction(2)
        unit.weight *= self._stands_for(unit)
        return unit

    def _stands_for(self, unit):
        """Under `labelled`, some units have a twin without a label, so every estimate is exact."""
        return 2 if self.labelled_form and unit.id % 100 % 3 == 1 else 1

    @property
    def _heavy_class(self):
        return getattr(self.task, "ranges", "ab")[1]

    # What should be counted

    def counted(self, name, unlucky=...):
        """List the units that count. `unlucky` takes the place of what is left of that unit."""
        left = self._left_of_unlucky() if unlucky is ... else unlucky
        units = (left if unit is self.unlucky else unit for unit in self.units[name])
        return [unit for unit in units if unit and unit.day in DAYS]

    def _left_of_unlucky(self):
        unit, lost, task = self.unlucky, self.lost_form, self.task
        if not lost:
            return unit
        if not task.has_rows_of_its_own:
            return None
        if lost == "null label" and self.truth_form:
            return replace(unit, truth=unit.truth[1:]) if task.key == "query" else None
        first = len(unit.shared) if lost == "no prediction" else 1
        outputs = {model: rows[first:] for model, rows in unit.outputs.items()}
        truth = unit.truth if self.truth_form else unit.truth[1:]
        return replace(unit, truth=truth, shared=unit.shared[first:], outputs=outputs)

    def other_endings(self):
        """Yield what the unlucky unit might have been, had the models' output come."""
        unit, task = self.unlucky, self.task
        is_seen = not self.window_form or (self.truth_form, self.window_form) == (
            "alike",
            "folders",
        )
        is_lacking = self.lost_form == "no prediction" and is_seen and not task.has_rows_of_its_own
        for _ in range(8 if self.lost_form == "set aside" or is_lacking else 0):
            first = task.output(self.random, unit.truth, unit.shared[0])
            outputs = {name: [first, *rows[1:]] for name, rows in unit.outputs.items()}
            yield replace(unit, outputs=outputs)

    # The files

    def write(self, is_final=True, without_day=None):
        """Write what differs from the files that are there. A draft has other rows on day 2."""
        for name, units in self.units.items():
            units = [u for u in units if is_final or u.day != 2 or u.id % 3]
            files = {}
            for unit in units:
                for path, row in self._predicted_rows(unit) if unit.day != without_day else ():
                    files.setdefault(f"predictions/{path}", []).append(row)
                    if self._stands_for(unit) == 2:
                        twin = row | {"id": -unit.id} | ({} if self.truth_form else {"label": None})
                        files[f"predictions/{path}"].append(twin)
                for path, row in self._true_rows(unit) if self.truth_form else ():
                    files.setdefault(f"truth/{path}", []).append(row)
            for path, rows in files.items():
                self._save(self.folder / name / path / "part.parquet", rows)

    def _save(self, path, rows):
        table = pl.DataFrame(rows, infer_schema_length=None, strict=False)
        if self.floats_form and path.parent.name.endswith("02"):
            narrow = {pl.Float64: pl.Float32, pl.List(pl.Float64): pl.List(pl.Float32)}
            table = table.cast({n: narrow[t] for n, t in table.schema.items() if t in narrow})
        if not (path.exists() and pl.read_parquet(path, hive_partitioning=False).equals(table)):
            shutil.rmtree(path.parent, ignore_errors=True)
            path.parent.mkdir(parents=True)
            table.write_parquet(path)

    def _partition(self, unit):
        if self.truth_form == "position":
            return "all"
        key = "date" if self.window_form == "folders" else "part"
        return f"{key}={day_of(unit.day)}"

    def _described(self, unit):
        row = {self.task.key: unit.id, **unit.slices}
        row["team"] = unit.id // 4 % (2 if self.groups_form == "two" else 10**6)
        return row | ({"date": day_of(unit.day)} if self.window_form == "column" else {})

    def _labels(self, unit):
        is_null = unit is self.unlucky and self.lost_form == "null label"
        return [unit.truth[0] | {"label": None}, *unit.truth[1:]] if is_null else unit.truth

    def _predicted_rows(self, unit):
        lost, times = self.lost_form if unit is self.unlucky else None, self._stands_for(unit)
        for place, shared in enumerate(unit.shared if lost != "no prediction" else ()):
            row = self._described(unit) | shared | {"w": float(unit.weight / times)}
            row |= {"chance": 1 / times, "pool": f"one in {times}"}
            if self.truth_form == "renamed" and not (
                self.task.has_rows_of_its_own or self.labelled_form
            ):
                row = {name: value for name, value in row.items() if name not in IN_TRUTH}
            row |= {} if self.truth_form else self._labels(unit)[place]
            outputs = {model: rows[place] for model, rows in unit.outputs.items()}
            if lost == "set aside" and not place:
                outputs = {model: own | {[*own][-1]: None} for model, own in outputs.items()}
            folder = self._partition(unit)
            if self.models_form == "columns":
                yield folder, row | {f"{n}_{m}": v for m in outputs for n, v in outputs[m].items()}
                continue
            for model, own in outputs.items():
                yield (
                    f"{model}/" * (self.models_form == "files") + folder,
                    row | own | {"by": model},
                )

    def _true_rows(self, unit):
        task, form = self.task, self.truth_form
        # Judgments have no day, so those of other days would count as queries without results.
        is_by_day = (form, self.window_form) == ("alike", "folders")
        if unit.day not in DAYS and task.key == "query" and not is_by_day:
            return
        described = self._described(unit) if task.has_rows_of_its_own else {task.key: unit.id}
        is_split = form == "alike" or (task.key == "image" and self.window_form == "folders")
        folder = self._partition(unit) if is_split else "all"
        wrong = task.truth(Random(unit.id))
        for row in self._labels(unit):
            row = described | row
            if form == "renamed":
                row = self._described(unit) | row | {"w": float(unit.weight)}
                row |= {"key": row.pop(task.key), "gold": row["label"], "label": wrong[0]["label"]}
            yield folder, row | ({"given": day_of(4)} if form == "revised" else {})
        for day in (3, 9) if form == "revised" and unit.id % 2 == 0 else ():
            yield from ((folder, described | row | {"given": day_of(day)}) for row in wrong)

    # The config

    as_of = str(day_of(4))

    def config(self):
        task = self.task
        columns = {task.key: task.key, "label": "label", **task.columns}
        config = {"task": task.name, "datasets": {n: self._dataset(n) for n in self.units}}
        config |= task.keys | {"slices": [list(names) for names in self.slicings]}
        config["aggregate"] = {"methods": self.methods}
        config |= {} if self.slices_form == "cross" else {"explain": []}
        config["metrics"] = [*task.metrics[2:], *filter(None, [task.area])]
        if task.name in ("binary", "multiclass", "multilabel", "spans", "detection"):
            config["thresholds"] = [0.3, 0.5]
        if self.models_form == "columns":
            config["models"] = {
                model: {role: f"{name}_{model}" for role, name in task.outputs.items()}
                for model in self.models
            }
        else:
            columns |= task.outputs
        for is_on, keys, roles in [
            (self.weights_form == "column", {}, {"weight": "w"}),
            (self.weights_form == "by class", {"class_weights": {self._heavy_class: 2}}, {}),
            (self.groups_form, {}, {"group": "team"}),
            (self.window_form, {"window": {"days": 3, "lag_days": 1}}, {"time": "date"}),
            (self.models_form, {"baseline": "old"}, {}),
            (self.models_form == "rows", {}, {"model": "by"}),
            (self.lost_form == "set aside", {"on_invalid": {"set_aside": 0.1}}, {}),
            (self.lost_form == "null label", {"null_label": "skip"}, {}),
            (self.labelled_form == "chance", {"labelled": {"chance": "chance"}}, {}),
            (self.labelled_form == "by", {"labelled": {"by": ["pool"]}}, {}),
            (self.cache_form, {"output": str(self.folder / "out")}, {}),
            (self.memory_form, {"limits": {"memory_mb": 0.002}}, {}),
        ]:
            if is_on:
                config |= keys
                columns |= roles
        return config | {"columns": columns}

    def _dataset(self, name):
        path = f"{self.folder}/{name}/predictions" + "/{model}" * (self.models_form == "files")
        keys = {
            "renamed": {"columns": {self.task.key: "key", "label": "gold"}},
            "revised": {"time": "given"},
            "position": {"match": "position"},
            "alike": {"partitioned_alike": True},
        }
        truth = {"path": f"{self.folder}/{name}/truth"} | keys.get(self.truth_form, {})
        return {"path": path} | ({"truth": truth} if self.truth_form else {})
