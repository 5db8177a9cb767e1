"""The pipeline file's JSON Schema, for editors. It names the keys; `respot check` judges values."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, Literal

from respot.base.defaults import Automatic
from respot.settings.fields import declaration_of, keys_of, shape_of
from respot.settings.task import FOR_ALL_TASKS, Header, TaskSettings, Wiring

Json = dict[str, Any]

_SCALAR: Json = {"type": ["string", "number", "boolean", "null"]}
_TEMPLATE: Json = {"type": "string", "pattern": r"\{[{%]"}
_EMPTY: Json = {"type": "null"}
_ANY_MAP: Json = {"type": ["object", "null"]}


def pipeline_schema() -> Json:
    """The settings that are named here have no field, as the loader reads them itself."""
    task = _fields(TaskSettings) | _fields(Wiring)
    task["needs"]["anyOf"] = [_ANY_MAP, _listed({"anyOf": [_SCALAR, _ANY_MAP]})]
    task |= {
        "run": _described("a string for sh, or a list of arguments", _listed(_SCALAR)),
        "env": _described("environment variables, with plain values", _of_type(Mapping[str, str])),
        "when": _described("whether the task is part of the pipeline", _SCALAR),
        "matrix": _described(
            "lists by name. Each combination is an instance", {"anyOf": [_ANY_MAP, _TEMPLATE]}
        ),
    }
    one_task = {"$ref": "#/definitions/task"}
    top = _fields(Header) | {name: task[name] for name in FOR_ALL_TASKS}
    top |= {
        "include": _described("files to merge first. This file wins", _listed(_SCALAR)),
        "vars_from": _described("YAML files to load as variables", _listed(_SCALAR)),
        "vars": _described("variables, which --set overrides", _ANY_MAP),
        "defaults": _described(
            "task settings that apply to every task. A task's own settings win",
            {"allOf": [one_task]},
        ),
        "tasks": _described("tasks by name", _ANY_MAP | {"additionalProperties": one_task}),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A respot pipeline",
        **_object(top),
        "patternProperties": {"^x-": {}},
        "definitions": {"task": _object(task)},
    }


def _described(help: str, schema: Json) -> Json:
    text = re.sub(r" \(.*\)$|\.$", "", help)
    return {"description": f"{text[0].upper()}{text[1:]}.", **schema} if text else dict(schema)


def _object(properties: Json) -> Json:
    return _ANY_MAP | {"properties": properties, "additionalProperties": False}


def _listed(item: Json) -> Json:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def _fields(block: Any) -> Json:
    found = {}
    for key, field in keys_of(block).items():
        declared = declaration_of(field)
        found[key] = _described(declared.about or declared.help, _of_type(field.type))
        if isinstance(field.default, str | int | float):
            found[key]["default"] = (
                "auto" if isinstance(field.default, Automatic) else field.default
            )
        if declared.examples:
            found[key]["examples"] = declared.examples
    return found


def _of_type(kind: Any) -> Json:
    shape, arguments, parsers = shape_of(kind)
    if shape is object:
        return {}
    if shape is Literal:
        return {"anyOf": [{"enum": list(arguments)}, _TEMPLATE, _EMPTY]}
    if shape is Sequence:
        return _listed(_of_type(arguments[0]))
    if shape is Mapping:
        return {"anyOf": [_ANY_MAP | {"additionalProperties": _of_type(arguments[1])}, _TEMPLATE]}
    if isinstance(shape, type) and is_dataclass(shape):
        short = [_listed(_SCALAR)] if parsers else []  # A parser takes its main value alone too.
        return {"anyOf": [_object(_fields(shape)), _TEMPLATE, *short]}
    return _SCALAR
