"""The manual's examples work."""

import json
import re
import shutil
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from tests.manual.pages import DOCS, PAGES, README, blocks, commands, follow, shell
from tests.sandbox import ROOT, SCRIPTS

TUTORIAL, JOB = DOCS / "start.md", DOCS / "how-to/job.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_pipelines_are_valid_and_its_links_lead_somewhere(box, page):
    box.write("configs/en-de.yaml", "layers: {teacher: 6, student: 2}")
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
    named = re.findall(r"`((?:examples|k8s|tests|taskgraph)/[\w./-]*)`", page.read_text())
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_translation_example_is_short_and_its_options_change_its_shape(box):
    shutil.copytree(ROOT / "examples/translation", box.dir, dirs_exist_ok=True)
    whole, plain = box.keys(), box.keys("--set=backtranslate=false")

    assert len((box.dir / "respot.yaml").read_text().splitlines()) <= 200
    assert {label.partition("[")[0] for label in whole if label not in plain} == {
        *("download-mono", "clean-mono", "split-mono", "back-translate")
    }
    assert whole["backward"] == plain["backward"]
    assert whole["student"] != plain["student"]


def test_the_tutorial_quotes_the_starter(box):
    box.respot("init")
    [pipeline], [loop] = blocks(TUTORIAL, "yaml"), blocks(TUTORIAL, "python")

    assert pipeline in (box.dir / "respot.yaml").read_text()
    starter = (box.dir / "starter.py").read_text().splitlines()
    assert set(loop.splitlines()) - set(starter) == {"    ..."}


@pytest.mark.e2e
@pytest.mark.timeout(400)
def test_the_tutorial_goes_as_it_is_told_here_and_on_slurm(box, site):
    for file in box.dir.iterdir():
        file.unlink()
    for command, lines in commands(blocks(TUTORIAL, "console")):
        follow(box, command, lines)

    assert "3 cached" in box.respot("run", "--set=steps=600").stdout
    first, second = box.status("--set=steps=600")["train[lr=0.01]"]["attempts"]
    assert (first["outcome"], first["saved"]) == ("interrupted", second["resumed_from"])


@pytest.mark.e2e
@pytest.mark.timeout(400)
def test_the_readmes_pipeline_runs_here_and_on_slurm(box, site):
    shutil.copytree(ROOT / "examples/digits", box.dir, dirs_exist_ok=True)
    box.dir.chmod(0o777)
    box.pipeline(*blocks(README, "yaml"))
    running = shell(box, *blocks(README, "sh", "A pipeline"))

    assert running.wait() == 0, running.output
    assert "The interruptions left no trace" in running.output
    assert [job.stem[:5] for job in box.dir.glob(".respot/slurm/train-*.log")] == ["train"] * 2
    assert "train[lr=1e-3]" in (box.dir / "respot-output/report.html").read_text()


def interrupt_and_resume(box, command):
    """The manual's bucket becomes a folder."""
    shutil.copy(SCRIPTS / "nano.py", box.dir / "train.py")
    words = [word.replace("s3://models/", "") for word in command[1:]]
    job = box.start(*words)
    job.expect("idle")
    job.process.terminate()
    assert job.wait() == 75
    assert "from step 20" in box.respot(*words).stdout


def test_the_readmes_one_line_resumes(box):
    [script] = (text for text in blocks(README, "sh") if text.startswith("respot exec"))

    interrupt_and_resume(box, script.replace("\\\n", "").split())


def test_its_job_is_valid_and_its_command_resumes_and_can_be_looked_at(box):
    [job] = map(yaml.safe_load, blocks(JOB, "yaml"))
    kubernetes_validate.validate(job, "1.34", strict=True)

    interrupt_and_resume(box, job["spec"]["template"]["spec"]["containers"][0]["command"])
    looking = shell(box, "".join(blocks(JOB, "sh")).replace("s3://models/", ""))
    assert looking.wait() == 0, looking.output
    assert "from step 20" in looking.output


@pytest.mark.e2e
@pytest.mark.timeout(400)
@pytest.mark.thorough
def test_its_pytorch_loop_passes_the_drill(box):
    page = DOCS / "how-to/script.md"
    box.write("train.py", *blocks(page, "python", "Plain PyTorch"))
    box.pipeline(*blocks(page, "yaml", "Plain PyTorch"))
    done = box.respot("drill", "--notices=1", "--kills=1", "--json", env={"OMP_NUM_THREADS": "1"})

    assert [task["verdict"] for task in json.loads(done.stdout)["tasks"]] == ["passed"]


def test_a_checkpoint_can_be_recovered_without_respot(box):
    box.add("saver.py")
    for step in (1, 2):
        box.exec("python", "saver.py", step, env={"FROZEN": "shared"}, code=1)
    [script] = blocks(DOCS / "store.md", "python")
    recover = [sys.executable, "-S", "-c", script, "job", box.top / "got"]
    subprocess.run(recover, cwd=box.dir / ".respot/store", check=True)

    got = {path.name: path.read_text() for path in (box.top / "got/step-2").iterdir()}
    assert got == {"model": "model-2", "frozen": "shared"}
