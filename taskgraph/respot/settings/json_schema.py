"""The pipeline file's JSON Schema, for editors. It names the keys; `respot check` judges values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, Literal

from respot.formats.checkpoints import AUTO, RECOGNISED
from respot.settings.fields import keys_of, shape_of
from respot.settings.task import ORCHESTRATORS, Checkpoint, Header, TaskSettings

Json = dict[str, Any]

_SCALAR: Json = {"type": ["string", "number", "boolean", "null"]}
_TEMPLATE: Json = {"type": "string", "pattern": r"\{[{%]"}
_EMPTY: Json = {"type": "null"}
_ANY_MAP: Json = {"type": ["object", "null"]}
_HELP = {
    "name": "Counts in every key, and is the W&B group.",
    "store": "A folder; an s3://, gs:// or az:// address; or taskcluster.",
    "include": "Files to merge first. This file wins.",
    "vars": "Variables, which --set overrides.",
    "vars_from": "YAML files to load as variables.",
    "defaults": "Any task key, merged beneath each task.",
    "tasks": "Tasks by name.",
    "tracking": "Where the curve is copied to.",
    "kubernetes": "Settings for Kubernetes.",
    "taskcluster": "Settings for Taskcluster.",
    "run": "A string for sh, or a list of arguments.",
    "needs": "Tasks whose outputs it reads: a list, or a map to globs.",
    "data": "Named inputs from outside: a path or a bucket's address.",
    "matrix": "Lists by name. Each combination is an instance.",
    "env": "Plain values.",
    "secrets": "Names of variables whose values enter no definition.",
    "watch": "Globs of further files that count in its key.",
    "metrics": "How to read metrics from its output: json, marian or a regular expression.",
    "checkpoint": "Where it saves, and how it resumes.",
    "image": "The container image.",
    "resources": "What it needs of a machine.",
    "nodes": "Machines that run it together.",
    "spot": "Whether it runs on spot machines.",
    "if_exists": "What a new submission does with an earlier one's state.",
    "retries": "Failures allowed since the last progress.",
    "timeout": "How long an attempt's command may run.",
    "stall_timeout": "How long it may give no sign of life.",
    "startup_timeout": "How long it may be silent at its start.",
    "grace": "How long the machine lasts after a notice: 30s, or the provider's figure.",
}


def pipeline_schema() -> Json:
    task = _fields(TaskSettings) | {
        "run": _listed(_SCALAR),
        "env": _of_type(Mapping[str, str]),
        "data": _of_type(Mapping[str, str]),
        "matrix": {"anyOf": [_ANY_MAP, _TEMPLATE]},
        "needs": {"anyOf": [_ANY_MAP, _listed({"anyOf": [_SCALAR, _ANY_MAP]})]},
    }
    one_task = {"$ref": "#/definitions/task"}
    top = _fields(Header) | {name: task[name] for name in ORCHESTRATORS}
    top |= {"include": _listed(_SCALAR), "vars_from": _listed(_SCALAR), "vars": _ANY_MAP}
    top |= {
        "defaults": {"allOf": [one_task]},
        "tasks": _ANY_MAP | {"additionalProperties": one_task},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A respot pipeline",
        **_object(_helped(top)),
        "definitions": {"task": _object(_helped(task))},
    }


def _helped(properties: Json) -> Json:
    return {name: {"description": _HELP[name], **value} for name, value in properties.items()}


def _object(properties: Json) -> Json:
    return _ANY_MAP | {"properties": properties, "additionalProperties": False}


def _listed(item: Json) -> Json:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def _fields(block: Any) -> Json:
    found = {}
    for key, field in keys_of(block).items():
        found[key] = _of_type(field.type)
        if isinstance(field.default, str | int | float):
            found[key] = found[key] | {"default": field.default}
    if block is Checkpoint:
        names = [known.name for known in (AUTO, *RECOGNISED)]
        found["format"] = found["format"] | {"examples": names}
    return found


def _of_type(kind: Any) -> Json:
    shape, arguments, _ = shape_of(kind)
    if shape is Literal:
        return {"anyOf": [{"enum": list(arguments)}, _TEMPLATE, _EMPTY]}
    if shape is Sequence:
        return _listed(_of_type(arguments[0]))
    if shape is Mapping:
        return {"anyOf": [_ANY_MAP | {"additionalProperties": _of_type(arguments[1])}, _TEMPLATE]}
    if isinstance(shape, type) and is_dataclass(shape):
        return {"anyOf": [_object(_fields(shape)), _TEMPLATE]}
    return _SCALAR
