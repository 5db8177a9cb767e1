"""The manual's examples work."""

import re
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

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
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_its_job_is_valid_and_its_command_resumes(box):
    [job] = map(yaml.safe_load, blocks(ROOT / "docs/exec.md", "yaml"))
    kubernetes_validate.validate(job, "1.34", strict=True)
    _, *arguments = job["spec"]["template"]["spec"]["containers"][0]["command"]
    arguments = [argument.replace("s3://models/", "") for argument in arguments]
    box.add("nano.py")
    (box.dir / "nano.py").rename(box.dir / "train.py")

    pod = box.start(*arguments)
    pod.expect("idle")
    pod.process.terminate()
    assert pod.wait() == 75
    assert "from step 20" in box.respot(*arguments).stdout


def test_a_checkpoint_can_be_recovered_without_respot(box):
    box.add("saver.py")
    for step in (1, 2):
        box.exec("python", "saver.py", step, env={"FROZEN": "shared"}, code=1)
    [script] = blocks(ROOT / "docs/store.md", "python")
    recover = [sys.executable, "-S", "-c", script, "job", box.top / "got"]
    subprocess.run(recover, cwd=box.dir / ".respot/store", check=True)

    got = {path.name: path.read_text() for path in (box.top / "got/step-2").iterdir()}
    assert got == {"model": "model-2", "frozen": "shared"}
