"""Which scopes it takes to make a task and to read the store, and which of them are held."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from respot.base.addresses import is_artifacts
from respot.orchestrators.taskcluster.ids import artifact_prefix, index_namespace, read_scope

_PRIORITIES = ["lowest", "very-low", "low", "medium", "high", "very-high", "highest"]


def scopes_to_create(definition: Mapping[str, Any]) -> set[str]:
    return {
        f"queue:create-task:{definition.get('priority', 'lowest')}:{definition['taskQueueId']}",
        f"queue:create-task:project:{definition.get('projectId', 'none')}",
        f"queue:scheduler-id:{definition['schedulerId']}",
        *(f"queue:route:{route}" for route in definition.get("routes", ())),
        *definition["scopes"],
    }


def store_scopes(store: str) -> list[str]:
    """To read the store. A chain's ids are not known when its first task is made."""
    if not is_artifacts(store):
        return []
    return [
        *(f"queue:{right}:*" for right in ("status", "get-task", "list-artifacts")),
        read_scope(artifact_prefix(store)),
        f"index:find-task:{index_namespace(store)}.*",
    ]


def held_form(scope: str, held: Sequence[str]) -> str | None:
    """The scope as its holder can pass it on: a higher priority serves for a lower one."""
    choices, (service, action, priority, queue, *_) = [scope], [*scope.split(":", 3), "", "", ""]
    if (service, action) == ("queue", "create-task") and priority in _PRIORITIES:
        higher = _PRIORITIES[_PRIORITIES.index(priority) :]
        choices = [f"queue:create-task:{name}:{queue}" for name in higher]
    stems = tuple(own[:-1] for own in held if own.endswith("*"))
    return next((choice for choice in choices if choice in held or choice.startswith(stems)), None)


def missing(wanted: Iterable[str], held: Sequence[str]) -> list[str]:
    return sorted(scope for scope in wanted if not held_form(scope, held))
