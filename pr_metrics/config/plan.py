"""The plan: all that the config says about one dataset, frozen and picklable."""

import hashlib
from collections.abc import Callable, Collection, Iterable
from datetime import date
from functools import cached_property, lru_cache
from math import isnan, nan
from typing import Any, Literal

from pydantic import Field, SkipValidation

from pr_metrics.config.custom import CustomMetric
from pr_metrics.config.data import Columns, Labelled, Model
from pr_metrics.config.keys import sections_that_spare_counts
from pr_metrics.config.model import (
    Limits,
    Period,
    Relevance,
    ZeroDivision,
)
from pr_metrics.config.reading import ReadOptions, Section
from pr_metrics.config.task_settings import TaskSettings
from pr_metrics.config.task_spec import TaskSpec
from pr_metrics.errors import ConfigError, listed
from pr_metrics.formulas.catalog import ALWAYS, Metric, metric
from pr_metrics.tally import slices
from pr_metrics.tally.slices import Slicing
from pr_metrics.tally.spelling import canonical
from pr_metrics.tally.thresholds import Rule

POSITION = "__position"
"""The column that counts a file's rows from 0. It is made for whoever wants it."""


class Needs(Section):
    """The counts to make. A tally with more of them serves too."""

    slicings: tuple[Slicing, ...] = ((),)
    thresholds: tuple[float, ...] = ()
    every_score: bool = False
    pair_thresholds: tuple[float, ...] = ()
    ranks: tuple[int, ...] = ()
    tolerances: tuple[float, ...] = ()
    of_probabilities: tuple[str, ...] = ()
    """The metrics that have sums of their own, such as log_loss."""
    searched: tuple[str, ...] = ()
    """The columns whose values, and pairs of values, have counts for `explain`."""
    searched_classes: tuple[str, ...] = ()
    """The classes that have such counts of their own, beside all classes together."""
    kinds: bool = False
    """Whether rows are counted by kind and day, for `estimate`."""

    def covers(self, other: "Needs") -> bool:
        return (
            all(slices.container(slicing, self.slicings) is not None for slicing in other.slicings)
            and (self.every_score, self.kinds) == (other.every_score, other.kinds)
            and all(
                set(getattr(other, name)) <= set(getattr(self, name))
                for name in (
                    "thresholds",
                    "pair_thresholds",
                    "ranks",
                    "tolerances",
                    "of_probabilities",
                    "searched",
                    "searched_classes",
                )
            )
        )


class ReportSettings(Section):
    """What is derived from the counts. Changing it reads no data."""

    slicings: tuple[Slicing, ...] = ((),)
    thresholds: tuple[float, ...] = ()
    """The configured thresholds, among which the best are chosen."""
    gate_thresholds: tuple[float, ...] = ()
    ranks: tuple[int, ...] = ()
    metrics: tuple[str, ...] = ALWAYS
    zero_division: ZeroDivision = 0
    custom: dict[str, CustomMetric] = {}
    tests_averages: bool = False
    """Whether a gate asks for evidence on an average."""
    explain: tuple[str, ...] = ()
    tested: tuple[str, ...] = Field((), exclude=True)
    """The metrics whose evidence is wanted at every threshold. It is in no report."""

    @property
    def entries(self) -> list[Metric]:
        return [metric(name, self.custom) for name in self.metrics]


class Found(Section):
    """What the data turned out to hold. The rest of a plan is what was asked for."""

    classes: tuple[str, ...] | None = None
    """The dataset's classes, once all its files are counted."""
    patterns: dict[str, tuple[str, ...]] = {}
    """The columns that each pattern stands for. Every file must have the same."""
    in_truth: tuple[str, ...] = ()
    """The slices, weights, groups and costs that only the truth table has."""
    nested: tuple[str, ...] = ()
    """The nested fields that some file has, so that they are null in one that lacks them."""
    class_lists: dict[str, str] = {}
    """For a column of score lists, the column that lists each row's classes in their order."""
    has_two_precisions: bool = False
    """Whether some files have Float32 scores and others not, so that all are made Float64."""


class Plan(TaskSettings):
    dataset: str
    task: str
    spec: SkipValidation[TaskSpec] = Field(exclude=True)
    columns: Columns
    models: dict[str, Model]
    default_model: Model
    """For a model that only the data names."""
    model_rows: bool = False
    is_alone: bool = True
    """Where it is not, decide_at may also name the classes of the other datasets."""
    baseline: str | None = None
    declared_classes: tuple[str, ...] | None = None
    """Those that the config names, by itself or through its columns."""
    positive_label: str | None = None
    class_weights: dict[str, float] = {}
    ignore_classes: tuple[str, ...] = ()
    rule: Rule = ">="
    probabilities: bool = False
    """Whether the default thresholds are in use, so that scores must lie within 0 to 1."""
    cost_columns: tuple[str, ...] = ()
    bad_prediction: Literal["fail", "abstain"] = "fail"
    null_label: Literal["fail", "skip"] = "fail"
    set_aside: bool = False
    has_truth: bool = False
    truth_time: str | None = None
    truth_names: dict[str, str] = {}
    """For each column that the truth table calls otherwise, its name there."""
    truth_match: Literal["id", "position"] = "id"
    unlabelled: str | None = None
    labelled: Labelled | None = None
    bins: dict[str, tuple[float, ...] | Period] = {}
    intervals: tuple[float, ...] | None = None
    relevance: Relevance | None = None
    relevant_from: float | None = None
    read: ReadOptions = ReadOptions()
    truth_read: ReadOptions = ReadOptions()
    user_schema: Any = Field(None, exclude=True)
    needs: Needs = Needs()
    report: ReportSettings = ReportSettings()
    window: tuple[date, date] | None = None
    as_of: date
    limits: Limits = Limits()
    found: Found = Found()

    def model(self, name: str) -> Model:
        return self.models.get(name, self.default_model)

    def replace(self, **changes: Any) -> "Plan":
        fields = {name: getattr(self, name) for name in Plan.model_fields}
        return Plan.model_construct(**fields | changes)

    def with_classes(self, classes: tuple[str, ...] | None) -> "Plan":
        return self.with_found(classes=classes)

    def with_found(self, **facts: Any) -> "Plan":
        return self.replace(found=self.found.model_copy(update=facts))

    @property
    def join_key(self) -> str:
        """The column by which a row finds its label in the truth table."""
        return POSITION if self.truth_match == "position" else self.columns.id or ""

    @property
    def label_columns(self) -> list[str]:
        given = self.columns.label or self.columns.labels
        return list(given.values()) if isinstance(given, dict) else [given] if given else []

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The classes, as far as they are known by now."""
        return self.declared_classes if self.found.classes is None else self.found.classes

    @property
    def positive_class(self) -> str | None:
        """The positive class, if the task has one. Settled classes have it second."""
        return self.classes[1] if self.spec.class_roles and self.classes else None

    @property
    def class_names(self) -> dict[str, str]:
        """The reported name of each class that the tally knows by its role."""
        return dict(zip(self.spec.class_roles, self.classes or (), strict=False))

    @property
    def scored_classes(self) -> tuple[str, ...]:
        """The classes that a model's scores are for, in their order."""
        if self.spec.score_of == "the positive class":
            return (self.positive_label or "1",)
        return self.classes or ()

    @cached_property
    def fingerprint(self) -> str:
        """Equal where the same rows give the same counts."""
        aside = {"dataset", "is_alone", "needs", "report", "as_of", *sections_that_spare_counts()}
        aside -= {
            "baseline"
        }  # Rows are paired with a baseline among the models as they are counted.
        return digest(
            [
                self.model_dump_json(exclude=aside),
                self.reads_time,
                bool(self.needs.of_probabilities),
            ]
        )

    @property
    def slice_columns(self) -> list[str]:
        return list(dict.fromkeys(name for slicing in self.needs.slicings for name in slicing))

    @property
    def grouping_columns(self) -> list[str]:
        """The columns that are sliced or searched."""
        return list(dict.fromkeys([*self.slice_columns, *self.needs.searched]))

    @property
    def is_grouped(self) -> bool:
        """Whether what is counted comes in groups, and so must not be tested as independent."""
        return bool(self.columns.group or self.spec.unit)

    @property
    def reads_time(self) -> bool:
        return self.window is not None or any(isinstance(by, str) for by in self.bins.values())

    @property
    def kept_classes(self) -> list[bool]:
        """Whether each class takes part in the averages."""
        ignored = set(map(class_key, self.ignore_classes))
        return [class_key(name) not in ignored for name in self.classes or ()]

    @property
    def named_classes(self) -> tuple[str, ...]:
        """The classes whose spelling the config fixes."""
        return self.classes or ((self.positive_label,) if self.positive_label else ())

    def is_positive(self, name: str | None) -> bool:
        return name is not None and class_key(name) == class_key(self.positive_label or "1")

    def cuts(self, model: Model) -> tuple[float, ...] | None:
        """Where the scores are cut to make the decision: once, or for each class in order."""
        if model.prediction or model.decide_at is None:
            return None
        if not isinstance(model.decide_at, dict):
            return (model.decide_at,)
        wanted = self.scored_classes
        cuts = cuts_of_classes(model, wanted)
        others = set(map(class_key, model.decide_at)) - set(map(class_key, wanted))
        if any(map(isnan, cuts)) or (self.is_alone and others):
            raise ConfigError(
                f"decide_at: give a threshold for exactly these classes: {listed(wanted)}. "
                f"Found: {listed(model.decide_at)}."
            )
        return cuts


def cuts_of_classes(model: Model, classes: Collection[str]) -> tuple[float, ...]:
    """Look each class up in the model's `decide_at`. NaN stands for a class that it lacks."""
    if not isinstance(model.decide_at, dict):
        return (nan if model.decide_at is None else model.decide_at,) * len(classes)
    given = {class_key(name): cut for name, cut in model.decide_at.items()}
    return tuple(given.get(class_key(name), nan) for name in classes)


@lru_cache(maxsize=2**16)
def class_key(name: str) -> str:
    """Equal for the spellings of one class: 1, 1.0 and true."""
    plain = canonical(name)
    return {"true": "1", "false": "0"}.get(plain, plain)


def speller(declared: Iterable[str]) -> Callable[[str], str | None]:
    """Make the function that finds the declared class which a value stands for, if there is one.

    Letter case is passed over where that leaves exactly one class.

    >>> list(map(speller(["spam", "ham", "Ham"]), ["Spam ", "Ham", "HAM"]))
    ['spam', 'Ham', None]
    """
    exact = {class_key(name): name for name in declared}
    folded: dict[str, str | None] = {}
    for key, name in exact.items():
        folded[key.casefold()] = None if key.casefold() in folded else name
    return lambda value: exact.get(key := class_key(value), folded.get(key.casefold()))


def digest(parts: Iterable[object]) -> str:
    return hashlib.blake2b(repr(list(parts)).encode(), digest_size=12).hexdigest()
