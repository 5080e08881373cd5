"""The detection task: each image has boxes or masks of some classes. A row is one box."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from pr_metrics.columns.headers import MASK
from pr_metrics.columns.ids import as_ids
from pr_metrics.config.data import Dataset
from pr_metrics.config.gates import Gate
from pr_metrics.config.messages import Problem
from pr_metrics.config.model import Config
from pr_metrics.config.plan import Plan
from pr_metrics.config.resolve import columns_of
from pr_metrics.config.task_spec import TaskSpec
from pr_metrics.count.kept import Keeper
from pr_metrics.count.ledger import Ledger
from pr_metrics.count.mistakes import rows_of
from pr_metrics.formulas.catalog import Metric
from pr_metrics.rows.arrival import Part
from pr_metrics.rows.findings import Findings
from pr_metrics.rows.notes import Notes
from pr_metrics.rows.reader import TaskReader
from pr_metrics.rows.truth_table import plan_of_truth
from pr_metrics.rows.wanted import all_models, wanted_predictions, wanted_truth
from pr_metrics.sources.batches import Wanted, read_batches
from pr_metrics.sources.source import Source
from pr_metrics.tally.tables import Tally, models_in, stack
from pr_metrics.tasks.detection import masks, suspicions
from pr_metrics.tasks.detection.areas import BoxAreas
from pr_metrics.tasks.detection.boxes import box_names
from pr_metrics.tasks.detection.curves import METRICS
from pr_metrics.tasks.detection.images import files_of_images, image_columns, with_files
from pr_metrics.tasks.detection.partition import match_partition
from pr_metrics.tasks.detection.truth import has_box, wanted_of_truth
from pr_metrics.tasks.matching import KEYS
from pr_metrics.tasks.matching.counter import MatchingCounter
from pr_metrics.tasks.matching.counting import of_all_sizes
from pr_metrics.tasks.matching.matched import SIZE, Matched
from pr_metrics.tasks.matching.measurer import MatchingMeasurer
from pr_metrics.tasks.matching.rules import MatchingRules
from pr_metrics.tasks.task import Task

_SPEC = TaskSpec(
    name="detection",
    keys=KEYS | {"image", "box", "crowd", "image_file", "box_format", "max_detections", "shapes"},
    output_forms=("score and prediction",),
    formats={"coco": {name: name for name in ("image", "prediction", "box", "score", "label")}},
    score_of="each prediction",
    own_metrics=METRICS,
    unit="image",
    counted_by="partition",
    model_chooses_rows=True,
)


class DetectionRules(MatchingRules):
    usual_iou = 0.5

    def dataset_problems(self, config: Config, name: str) -> Iterator[Problem]:
        yield from super().dataset_problems(config, name)
        at, dataset = ("datasets", name), config.datasets[name]
        if not (truth := dataset.truth):
            yield at, "detection needs the true boxes. Name their table, or COCO file, as truth."
            return
        own, box = truth.columns.box, columns_of(config, dataset).box
        if own and box and len(box_names(own)) != len(box_names(box)):
            yield (*at, "truth", "columns"), "give box as one column in both tables, or as four."
        is_coco = dataset.format == "coco"
        if is_coco and config.box_format not in (None, "xywh"):
            yield ("box_format",), "COCO's boxes are xywh. Remove this, or give a table."
        has_table = truth.format not in (None, "coco") or truth.columns.model_fields_set
        if config.shapes == "masks" and (has_table or not is_coco or not truth.path):
            yield ("shapes",), "masks need COCO files. Set the dataset's format: coco."
        if SIZE in config.bins:
            yield ("bins", SIZE), "its sizes are COCO's: small, medium and large. Remove this."

    def column_problems(self, config: Config, dataset: Dataset) -> Iterator[str]:
        columns = columns_of(config, dataset)
        needed = [
            "image",
            "box",
            *["label"] * (not dataset.truth or dataset.truth.format != "coco"),
        ]
        if lacking := [role for role in needed if not getattr(columns, role)]:
            yield f"detection needs {' and '.join(lacking)}. For COCO files, set format: coco."

    def metric_problem(self, config: Config, entry: Metric, datasets: list[Dataset]) -> str | None:
        return None if entry.name in METRICS else super().metric_problem(config, entry, datasets)

    def gate_problems(
        self, config: Config, gate: Gate, datasets: list[Dataset]
    ) -> Iterator[tuple[str, str]]:
        yield from super().gate_problems(config, gate, datasets)
        if gate.metric in METRICS and gate.average == "micro":
            yield "average", f"{gate.metric} is a mean over classes. Take macro."
        if gate.metric in METRICS and gate.aggregate == "pooled":
            yield "aggregate", f"{gate.metric} cannot be pooled from counts. Take mean or worst."

    def complete_plan(self, plan: Plan) -> Plan:
        if plan.shapes == "masks":
            masks.library()
        # The search is over images, and a size describes a box.
        searched = tuple(name for name in plan.needs.searched if name != SIZE)
        explain = tuple(name for name in plan.report.explain if name != SIZE)
        return (
            super()
            .complete_plan(plan)
            .replace(
                box_format=plan.box_format or "xywh",
                max_detections=plan.max_detections or 100,
                shapes=plan.shapes or "boxes",
                # An image that the truth lacks is not left out, and a day without any is suspect.
                unlabelled="background",
                needs=plan.needs.model_copy(update={"searched": searched}),
                report=plan.report.model_copy(update={"explain": explain}),
            )
        )


class DetectionReader(TaskReader):
    def wanted(self, plan: Plan, wanted: Wanted) -> Wanted:
        columns, box = plan.columns, box_names(plan.columns.box)
        outputs = [name for model in all_models(plan) for name in model.outputs().values()]
        needed = [columns.image or "", *box, *[MASK] * (plan.shapes == "masks")]
        in_either = {*image_columns(plan)} - {*needed, *outputs, columns.model, wanted.time}
        shown = {columns.image_file} - {None, *needed, *wanted.columns}
        return replace(
            wanted,
            columns=tuple(
                dict.fromkeys(
                    name for name in (*needed, *wanted.columns, *shown) if name and name != SIZE
                )
            ),
            numeric=wanted.numeric | set(box),
            coded=wanted.coded - set(needed),
            optional=frozenset(filter(None, wanted.optional | in_either | shown)) - set(needed),
        )

    def wanted_truth(self, plan: Plan, wanted: Wanted) -> Wanted:
        return wanted_of_truth(plan, wanted)

    def truth_key(self, plan: Plan) -> tuple[str, ...]:
        return (plan.columns.image or "",)

    def has_label(self, frame: pl.DataFrame, plan: Plan) -> pl.Series:
        return has_box(frame, plan)


class DetectionCounter(MatchingCounter):
    curves = BoxAreas()

    def pairs_models(self, plan: Plan) -> bool:
        return True

    def count(self, plan: Plan, part: Part, by_file: bool) -> Tally:
        return super().count(plan, part, by_file=False)

    def join_shares(self, tallies: Sequence[Tally]) -> Tally | None:
        # A share may lack a model, or all true boxes, where the whole does not.
        tally, models = stack(tallies), {tuple(models_in(own)) for own in tallies}
        lacks_truth = "findings" in tally and "low_coverage" in tally["findings"]["check"]
        return None if lacks_truth or len(models) > 1 else tally

    def matched(
        self, plan: Plan, part: Part, notes: Notes, ledger: Ledger, keeper: Keeper
    ) -> Iterator[Matched]:
        return match_partition(plan, part, notes, ledger, keeper)

    def look_up(
        self,
        plan: Plan,
        reader: TaskReader,
        source: Source,
        truth: Sequence[Source],
        mistakes: pl.DataFrame,
    ) -> pl.DataFrame:
        def read_as(own: Source) -> tuple[Plan, Wanted]:
            if own not in truth:
                return plan, wanted_predictions(plan, reader)
            return (theirs := plan_of_truth(plan, [own])), wanted_truth(theirs, reader)

        own, wanted = read_as(source)
        rows = rows_of(source, wanted, [name := own.columns.image or ""], mistakes["row"])
        mistakes = mistakes.with_columns(id=as_ids(rows[name]).cast(pl.String))
        if "image_file" not in mistakes.columns:
            return mistakes
        files: dict[str, str] = {}
        for other in dict.fromkeys([*truth, source]):
            own, wanted = read_as(other)
            for frame in read_batches([other], wanted, lambda *_: None):
                files |= files_of_images(frame, own)
        return with_files(mistakes, files)

    def suspect(self, plan: Plan, tally: Tally, findings: Findings) -> None:
        tally = of_all_sizes(tally)
        super().suspect(plan, tally, findings)
        suspicions.about_boxes(plan, tally, findings)
        suspicions.check_models(plan, tally, findings)


TASK = Task(
    _SPEC,
    DetectionRules(),
    DetectionReader(),
    DetectionCounter(MatchingMeasurer()),
    MatchingMeasurer(),
)
