"""What each release wrote, and how to compare the present with it.

Nothing in a release's folder is ever written again: a test that fails here has found a broken
promise. Only `v0_1` also has rendered examples, pickles and a drill.
"""

import json
import os
import shutil
from pathlib import Path

PINS = Path(__file__).parent / "v0_1"
RELEASES = sorted(PINS.parent.glob("v*_*"))
MADE_IN = "/tmp/respot-pins"
EXAMPLES = ["digits", "huggingface", "lightning", "torchrun", "translation"]
# Taskcluster cannot start several nodes together.
RENDERED = [(example, "kubernetes") for example in EXAMPLES]
RENDERED += [(example, "taskcluster") for example in EXAMPLES if example != "torchrun"]
DRILL = ["drill", "--json", "--notices=1", "--kills=1", "--", "python", "forgetful.py", "position"]


def pinned(name, box=None, release=PINS):
    """A pinned JSON file, with its paths as they would be in `box`."""
    text = (release / name).read_text()
    return json.loads(text.replace(MADE_IN, str(box.top)) if box else text)


def copy(name, to, release=PINS):
    shutil.copytree(release / name, to, dirs_exist_ok=True)


def rendered_file(example, orchestrator):
    suffix = {"kubernetes": "yaml", "taskcluster": "json"}[orchestrator]
    return PINS / "rendered" / f"{example}.{orchestrator}.{suffix}"


def cut_to(pin, present):
    """`present` without the fields that were added since, so that it should equal `pin`."""
    if isinstance(pin, dict) and isinstance(present, dict):
        return {name: cut_to(pin[name], present[name]) for name in pin if name in present}
    if isinstance(pin, list) and isinstance(present, list) and len(pin) == len(present):
        return list(map(cut_to, pin, present))
    return present


def download(box, *command):
    """What a command that takes `--to` fetches, by path."""

    def described(path):
        if path.is_symlink():
            return {"link": os.readlink(path)}
        if path.is_dir():
            return "folder"
        text = path.read_text(errors="backslashreplace")
        return {"text": text, "executable": bool(path.stat().st_mode & 0o100)}

    folder = box.top / "download"
    box.respot(*command, "--to", folder)
    found = {str(path.relative_to(folder)): described(path) for path in sorted(folder.rglob("*"))}
    shutil.rmtree(folder)
    return found


def settings_in(schema):
    """Each setting of a JSON Schema as a dotted path, and each of its choices as `path=choice`."""

    def walk(node, path):
        if not isinstance(node, dict):
            return
        yield path
        yield from (f"{path}={choice}" for choice in node.get("enum", ()))
        if "$ref" in node:
            target = schema
            for name in node["$ref"].split("/")[1:]:
                target = target[name]
            yield from walk(target, path)
        for option in (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
            yield from walk(option, path)
        for name, child in node.get("properties", {}).items():
            yield from walk(child, f"{path}.{name}".lstrip("."))
        yield from walk(node.get("additionalProperties"), f"{path}.*")

    return set(walk(schema, "")) - {""}
