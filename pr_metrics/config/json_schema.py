"""The config's JSON Schema, with which an editor completes and checks a config file."""

import ast
import inspect
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from pr_metrics.config.gates import LIMITS
from pr_metrics.config.model import Config
from pr_metrics.config.reading import Section
from pr_metrics.formulas.catalog import CATALOG

_METRIC = {
    "anyOf": [
        {"enum": list(CATALOG)},
        {"type": "string", "pattern": r"^f\d{1,4}(\.\d{1,6})?$", "description": "F-beta, as f2."},
    ]
}


class _ForEditors(GenerateJsonSchema):
    """Leaves out titles that repeat a key, and defaults that say nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        described, fields = super().model_schema(schema), schema["cls"].model_fields
        for name, text in _docstrings_of_keys(schema["cls"]).items():
            if name in fields and (key := fields[name].alias or name) in described["properties"]:
                described["properties"][key]["description"] = text
        return described

    def default_schema(self, schema: Any) -> dict[str, Any]:
        described = super().default_schema(schema)
        if not isinstance(described.get("default"), str | int | float):
            described.pop("default", None)
        return described


def _docstrings_of_keys(section: type) -> dict[str, str]:
    """pydantic can find these too, but does so on import, which every command would wait for."""
    found = {}
    for own in reversed(section.__mro__[: section.__mro__.index(Section)]):
        for pair in pairwise(ast.parse(inspect.getsource(own)).body[0].body):  # type: ignore[attr-defined]
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = inspect.cleandoc(text)
    return found


def json_schema(tasks: Iterable[str]) -> dict[str, Any]:
    """What one key allows. Rules between keys, such as a task's columns, are checked on loading."""
    schema = Config.model_json_schema(schema_generator=_ForEditors)
    keys, sections = schema["properties"], schema["$defs"]
    keys["task"] = {"enum": list(tasks), **keys["task"]}
    sections["Metric"] = _METRIC
    metric = {"$ref": "#/$defs/Metric"}
    named = {
        "metrics": _or_empty({"anyOf": [{"type": "array", "items": metric}, metric]}),
        "gates": {"items": {"properties": {"metric": metric}}},
        "operating_points": {"items": {"properties": {"best": _or_empty(dict(metric))}}},
    }
    # With custom_metrics, any name may be a metric's.
    schema |= {"if": {"not": {"required": ["custom_metrics"]}}, "then": {"properties": named}}
    paths = [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]
    keys["extends"] = {"anyOf": paths, "description": "Configs whose keys come first."}
    keys["schema"]["type"] = "string"
    keys["models"]["additionalProperties"] = _or_empty(keys["models"]["additionalProperties"])
    sections["Gate"]["anyOf"] = [{"required": [limit]} for limit in LIMITS]
    for name in ("Dataset", "TruthSource"):
        # A table in memory cannot stand in a file.
        del sections[name]["properties"]["table"]
        sections[name]["required"] = ["path"]
    # In a file, a key with nothing after it counts as not set.
    for name in [name for name in keys if name not in (*schema["required"], "gates")]:
        keys[name] = _or_empty(keys[name])
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["extends"]}]
    return {"$schema": _ForEditors.schema_dialect, **schema, "title": "pr-metrics config"}


def _or_empty(schema: dict[str, Any]) -> dict[str, Any]:
    notes: dict[str, Any] = {
        key: schema.pop(key) for key in ("description", "default") if key in schema
    }
    choices = schema["anyOf"] if set(schema) == {"anyOf"} else [schema]
    empty = {"type": "null"}
    return {**notes, "anyOf": [*(choice for choice in choices if choice != empty), empty]}
