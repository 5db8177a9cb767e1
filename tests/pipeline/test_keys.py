import unicodedata

import pytest

PIPELINE = """
name: p
tasks:
  prepare:
    run: python prepare.py {{ output }}
  train:
    needs: [prepare]
    matrix: {lr: [1e-3]}
    image: train:1
    env: {SEED: 1}
    run: python train.py '{{ lr }}' {{ inputs.prepare }} {{ checkpoint_dir }}
"""


def keys(graph):
    return [task.key for task in graph.tasks.values()]


def test_an_unchanged_task_keeps_its_key_in_every_release(box, load):
    box.write("train.py", "import model\n")
    box.write("model.py", "WIDTH = 8\n")

    assert keys(load(PIPELINE)) == ["prepare-a01f26443a7387a4", "train-lr-1e-3-f6b74881f53beb18"]


@pytest.mark.parametrize(
    "more",
    [
        "    resources: {gpu: 8, memory: 1Ti}",
        "    spot: never\n    retries: 9\n    grace: 2m\n    timeout: 1h",
        "    checkpoint: {keep: 1, every: 1h}\n    secrets: [TOKEN]",
        "    checkpoint: {format: dcp, with: a, resume_args: -r}\n    if_exists: fail",
        "store: /elsewhere\nkubernetes: {namespace: x}\ntracking: {wandb: {project: y}}",
        "  plot: {run: python plot.py}  # a comment",
    ],
)
def test_placement_and_bystanders_change_no_key(box, load, more):
    before = keys(load(PIPELINE))
    box.write("plot.py", "print(1)")

    assert set(before) <= set(keys(load(f"{PIPELINE}{more}\n")))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("name: p", "name: q"),
        ("SEED: 1", "SEED: 2"),
        ("train:1", "train:2"),
        ("prepare.py", "x.py"),
    ],
)
def test_what_shapes_the_result_changes_the_key(load, old, new):
    assert keys(load(PIPELINE))[1] != keys(load(PIPELINE.replace(old, new)))[1]


FILES = {
    "train.py": "import os, model\nfrom lib.data import loader\n",
    "model.py": "def build():\n    import importlib\n    importlib.import_module('plugin')\n",
    "plugin.py": "",
    "lib/__init__.py": "",
    "lib/data.py": "from . import text\nfrom .deep.er import x\n",
    "lib/text.py": "",
    "lib/deep/er.py": "from ..text import y\n",
    "lib/unused.py": "",
    "tools/fit.py": "import helper\n",
    "tools/helper.py": "",
    "helper.py": "",
    "src/app/__init__.py": "",
    "src/app/__main__.py": "from app import core\n",
    "src/app/core.py": "",
    "future.py": "def broken(:\nimport plugin\n",
    "launch": "#!/usr/bin/env python3\nimport plugin\n",
    "conf/a b.yaml": "",
    "conf/base.yaml": "",
}
TRAIN = "train.py model.py plugin.py lib/__init__.py lib/data.py lib/text.py lib/deep/er.py"


@pytest.mark.parametrize(
    ("definition", "code"),
    [
        ("run: python train.py", TRAIN),
        ("run: [torchrun, --nproc-per-node=2, ./train.py]", TRAIN),
        ("run: bash -c 'python train.py>log'", TRAIN),
        ("run: python tools/fit.py", "tools/fit.py tools/helper.py"),
        ("run: cd tools && python fit.py", "tools/fit.py tools/helper.py"),
        ("run: python -m app", "src/app/__init__.py src/app/__main__.py src/app/core.py"),
        ("run: python -c 'import plugin; plugin.go()'", "plugin.py"),
        ("run: python -m fit\n    env: {PYTHONPATH: tools}", "tools/fit.py helper.py"),
        ("run: python future.py", "future.py plugin.py"),
        ("run: ./launch --config=conf/base.yaml", "launch plugin.py conf/base.yaml"),
        ("run: x --config={{ 'conf/a b.yaml' }}", ["conf/a b.yaml"]),
        (
            "run: x conf\n    watch: ['**/base.*', tools/]",
            "conf/base.yaml tools/fit.py tools/helper.py",
        ),
    ],
)
def test_code_is_the_files_that_run_names_their_imports_and_watch(box, load, definition, code):
    for path, text in FILES.items():
        box.write(path, text)
    graph = load(f"name: p\ntasks:\n  t:\n    {definition}\n")

    assert set(graph.tasks["t"].recipe.code) == set(code.split() if isinstance(code, str) else code)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: unicodedata.normalize("NFD", text).encode(),
    ],
)
def test_how_an_editor_saved_the_file_changes_no_key(box, load, saved):
    text = PIPELINE.replace("name: p", "name: café")
    before = keys(load(text))
    (box.dir / "respot.yaml").write_bytes(saved(text))

    assert keys(load()) == before
