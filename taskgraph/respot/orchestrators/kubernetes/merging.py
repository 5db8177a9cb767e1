"""Merging into a Job: a patch as `kubectl patch` does it, and a template's repeated fields."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

# The lists of a Job that are merged item by item, with the field that tells their items apart.
MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "ephemeralContainers", "env"), "name"),
    **dict.fromkeys(("volumes", "imagePullSecrets", "resourceClaims", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
    "ownerReferences": "uid",
}
_DIRECTIVE = "$patch"


def patched(own: Mapping[str, Any], patch: Mapping[str, Any]) -> dict[str, Any]:
    """A strategic merge patch. Raises ValueError for one that kubectl would refuse."""
    if (directive := patch.get(_DIRECTIVE)) not in (None, "replace", "delete"):
        raise ValueError(f'"{_DIRECTIVE}" must be replace or delete')
    if directive == "delete":
        return {}
    kept = () if directive else patch.get("$retainKeys", own)
    result = {name: value for name, value in own.items() if name in kept}
    for name, value in patch.items():
        before = result.get(name)
        if name.startswith("$"):
            if name not in (_DIRECTIVE, "$retainKeys"):
                raise ValueError(f'respot does not know the directive "{name}"')
        elif value is None:
            result.pop(name, None)
        elif isinstance(value, dict):
            if before is not None or value.get(_DIRECTIVE) != "delete":
                result[name] = patched(before if isinstance(before, dict) else {}, value)
        elif isinstance(value, list) and name in MERGE_KEYS:
            result[name] = _patched_list(name, before or [], value)
        else:
            result[name] = value
    return result


def _patched_list(name: str, own: Sequence[Any], patch: Sequence[Any]) -> list[Any]:
    key = MERGE_KEYS[name]
    items = [item for item in patch if item != {_DIRECTIVE: "replace"}]
    before = _by_key(name, own if len(items) == len(patch) else [])
    changed: dict[Any, Any] = {}
    for item in items:
        _by_key(name, [item])
        if item.get(_DIRECTIVE) == "delete":
            before.pop(item[key], None)
        else:
            changed[item[key]] = patched(changed.get(item[key], before.get(item[key], {})), item)
    # The patch's items keep their order, and each comes as early as the list's own order allows.
    order, rest, result = list(before), [one for one in before if one not in changed], []
    for one, item in changed.items():
        while rest and one in before and order.index(rest[0]) < order.index(one):
            result.append(before[rest.pop(0)])
        result.append(item)
    return [*result, *(before[one] for one in rest)]


def _by_key(name: str, items: Sequence[Any]) -> dict[Any, Any]:
    key, found = MERGE_KEYS[name], dict[Any, Any]()
    for item in items:
        if not (isinstance(item, dict) and isinstance(item.get(key), str | int)):
            raise ValueError(f'each item of "{name}" needs a "{key}"')
        before = found.get(item[key], {})
        is_other_source = name in ("env", "volumes") and not before.keys() >= item.keys()
        found[item[key]] = item if is_other_source else _added(before, item)
    return found


def _added(own: Any, more: Any, name: str = "") -> Any:
    """What a template writes again adds to what is there. Only a plain value is replaced."""
    if isinstance(own, dict) and isinstance(more, dict):
        return own | {field: _added(own.get(field), item, field) for field, item in more.items()}
    if not (isinstance(own, list) and isinstance(more, list)) or name in ("command", "args"):
        return own if more is None else more
    if name == "nodeSelectorTerms":  # Any one term is enough, so each must have both demands.
        return [_added(*pair) for pair in itertools.product(own, more)]
    return [*own, *(item for item in more if item not in own)]


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def whole_map(self, node: yaml.MappingNode) -> dict[str, Any]:
        self.flatten_mapping(node)
        found: dict[str, Any] = {}
        for name, value in self.construct_pairs(node, deep=True):
            value = _added(found.get(name), value, name)
            is_keyed = name in MERGE_KEYS and isinstance(value, list)
            found[name] = list(_by_key(name, value).values()) if is_keyed else value
        return found


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.whole_map)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)


def load(text: str) -> Any:
    """YAML in which a map may have a field twice. A plain parser would drop the first."""
    return yaml.load(text, _Loader)
