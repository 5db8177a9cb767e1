"""The examples of release 0.1.0 keep their keys and definitions, and its commands still run."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.release import pins
from tests.release.pins import EXAMPLES, RENDERED, cut_to, pinned, rendered_file

FAST = {("torchrun", "kubernetes"), ("digits", "taskcluster")}
EACH = [pytest.param(*pair, marks=[pytest.mark.e2e] * (pair not in FAST)) for pair in RENDERED]
LATER = ("respot/key", "kubectl.kubernetes.io/default-container")  # labels that more objects have


def definitions(text, orchestrator):
    if orchestrator == "kubernetes":
        # A Job's name has since gained a digest of the Job.
        return list(yaml.safe_load_all(re.sub(r"(-[0-9a-f]{16})-[0-9a-f]{4}\b", r"\1", text)))
    # A submission's digest, and so a follow-up's id, depends on the order of `exec`'s flags.
    tasks = json.loads(re.sub(r"--submission=\w+", "--submission=DIGEST", text))
    for task in tasks.values():
        task |= {name: "TIME" for name in ("created", "deadline", "expires") if name in task}
    return {
        task["metadata"]["name"] if "respot-role" in task["tags"] else name: task
        for name, task in tasks.items()
    }


def is_exec(value):
    return isinstance(value, list) and "exec" in value[:2]


def with_flags_as_sets(value):
    if is_exec(value):
        start, end = value.index("exec") + 1, value.index("--")
        # The submitter's version is new, in a form that 0.1.0 takes.
        flags = {flag for flag in value[start:end] if "RESPOT_SUBMITTED_BY=" not in flag}
        flags -= {"--every=600", "--every=auto"}  # The default of each.
        return [*value[:start], flags, *value[end:]]
    if isinstance(value, dict):
        return {name: with_flags_as_sets(v) for name, v in value.items() if name not in LATER}
    return list(map(with_flags_as_sets, value)) if isinstance(value, list) else value


def exec_commands(value):
    if is_exec(value):
        yield value[value.index("exec") :]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from exec_commands(item)


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_keeps_its_keys(box, example):
    pins.copy(f"examples/{example}", box.dir)
    pin = pinned(f"rendered/{example}.graph.json")

    assert cut_to(pin, json.loads(box.respot("graph", "--format=json").stdout)) == pin


@pytest.mark.parametrize(("example", "orchestrator"), EACH)
def test_an_example_renders_as_it_did(box, example, orchestrator):
    pins.copy(f"examples/{example}", box.dir)
    present = box.respot("render", "cluster.yaml", "--to", orchestrator).stdout
    pin = rendered_file(example, orchestrator).read_text()

    assert with_flags_as_sets(definitions(present, orchestrator)) == with_flags_as_sets(
        definitions(pin, orchestrator)
    )


@pytest.mark.e2e
@pytest.mark.parametrize(("example", "orchestrator"), RENDERED)
def test_a_released_exec_command_gets_as_far_as_looking_for_its_code(box, example, orchestrator):
    pin = definitions(rendered_file(example, orchestrator).read_text(), orchestrator)
    commands = list(exec_commands(pin))
    assert len(commands) == len(pinned(f"rendered/{example}.graph.json")["tasks"])

    own = {
        "--store": box.top / "store",
        "--workdir": box.top / "attempt",
        "--node-rank": 0,  # The kubelet fills it in.
    }

    def start(command):
        flags = (word.partition("=")[0] for word in command)
        words = [f"{f}={own[f]}" if f in own else w for f, w in zip(flags, command, strict=True)]
        return box.respot(*words, code=78).stderr

    with ThreadPoolExecutor(len(commands)) as pool:  # Each waits, to be sure that it is missing.
        assert all("code is not in the store" in said for said in pool.map(start, commands))
