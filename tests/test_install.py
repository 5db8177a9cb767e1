"""Installed outside the checkout. No index is asked: the dependencies are borrowed from here."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.sandbox import ROOT

OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.thorough)])
@pytest.mark.e2e
def test_an_installed_respot_renders_and_runs_a_pipeline(box, source):
    def call(*command, cwd=box.dir):
        done = subprocess.run(command, cwd=cwd, env=box.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    clone, env = box.top / "clone", box.top / "env"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", *OFFLINE, "-w", box.top, clone)
        [requirement] = box.top.glob("*.whl")
    else:
        call("git", "init", "-q", cwd=clone)
        call("git", "add", ".", cwd=clone)
        call(
            "git",
            "-c",
            "user.name=t",
            "-c",
            "user.email=t@example.com",
            "commit",
            "-qm.",
            cwd=clone,
        )
        requirement = f"git+{clone.as_uri()}"
    venv.create(env, symlinks=True)
    [packages] = env.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(env / "bin/python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement)
    shutil.rmtree(clone)

    respot = env / "bin/respot"
    assert str(env) in call(env / "bin/python", "-c", "import respot; print(respot.__file__)")
    call(respot, "init")
    with (box.dir / "respot.yaml").open("a") as file:
        file.write("defaults: {image: x}\ntaskcluster: {queue: a/b}\n")
    assert call(respot, "render", "--to", "kubernetes").count("kind: Job") == 3
    assert call(respot, "render", "--to", "taskcluster").count('"taskQueueId"') == 3
    assert "3 done" in call(respot, "run", "--set", "steps=2")
