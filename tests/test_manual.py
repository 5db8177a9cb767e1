"""The manual's examples work."""

import argparse
import importlib
import json
import re
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from respot.cli.commands.checkpoints import ACTIONS
from respot.cli.main import COMMANDS, parse_command
from respot.settings.json_schema import pipeline_schema
from tests.sandbox import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_pipelines_are_valid_and_its_links_lead_somewhere(box, page):
    for text in blocks(page, "yaml"):
        if text.startswith("name:"):
            box.pipeline(text)
            box.respot("check")
            if page.stem in ("kubernetes", "taskcluster"):
                for number, template in enumerate(blocks(page, "jinja")):
                    box.write(f"{number}.j2", template)
                    box.pipeline(
                        text.replace(
                            f"\n{page.stem}: {{", f"\n{page.stem}: {{template: {number}.j2, "
                        )
                    )
                assert "priority" in box.respot("render", "--to", page.stem).stdout
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.e2e
def test_its_first_steps_work(box):
    script = "".join(blocks(ROOT / "docs/start.md", "sh"))
    subprocess.run(["sh", "-ec", script], cwd=box.dir, env=box.env, check=True)

    assert (box.dir / "respot-output/report.html").exists()
    assert "definitions" in (box.dir / "respot.schema.json").read_text()


def test_every_key_and_command_is_in_it_and_every_flag_has_help():
    manual = "".join(page.read_text() for page in PAGES)
    keys = re.findall(r'"(\w+)": \{"(?:description|type|anyOf)', json.dumps(pipeline_schema()))
    assert len(keys) > 60
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`|\w+:", manual))))
    assert {*keys, *COMMANDS} - named == {"additionalProperties", "items"}
    modules = (importlib.import_module(f"respot.cli.commands.{name}") for name in COMMANDS)
    for declare in (*(m.add_arguments for m in modules), *(row[1] for row in ACTIONS.values())):
        declare(parser := argparse.ArgumentParser())
        assert all(action.help or action.choices for action in parser._actions)


def test_its_job_is_valid_and_its_command_resumes(box):
    [job] = map(yaml.safe_load, blocks(ROOT / "docs/exec.md", "yaml"))
    kubernetes_validate.validate(job, "1.34", strict=True)
    _, *words = job["spec"]["template"]["spec"]["containers"][0]["command"]
    words = [word.replace("s3://models/", "") for word in words]
    box.add("nano.py")
    (box.dir / "nano.py").rename(box.dir / "train.py")

    pod = box.start(*words)
    pod.expect("idle")
    pod.process.terminate()
    assert pod.wait() == 75
    assert "from step 20" in box.respot(*words).stdout


def test_a_checkpoint_can_be_recovered_without_respot(box):
    box.add("saver.py")
    for step in (1, 2):
        box.exec("python", "saver.py", step, env={"FROZEN": "shared"}, code=1)
    [script] = blocks(ROOT / "docs/store.md", "python")
    recover = [sys.executable, "-S", "-c", script, "job", box.top / "got"]
    subprocess.run(recover, cwd=box.dir / ".respot/store", check=True)

    got = {path.name: path.read_text() for path in (box.top / "got/step-2").iterdir()}
    assert got == {"model": "model-2", "frozen": "shared"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_takes_debug(name):
    needed = {
        "checkpoints": ["ls"],
        "exec": ["--", "true"],
        "reconcile": ["--store=s", f"--submission={'0' * 32}"],
        **{name: ["--to=kubernetes"] for name in ("render", "submit")},
    }.get(name, [])
    words = [*needed, "--debug"] if name == "checkpoints" else ["--debug", *needed]

    assert parse_command(name, words).debug
