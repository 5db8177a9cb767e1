"""A hook checks each private name that it uses, before the training."""

import ast

import pytest

from respot.trainer.frameworks.private_names import PRIVATE_NAMES
from tests.sandbox import ROOT

HOOKS = {
    "transformers": "huggingface/*.py",
    "lightning": "lightning/*.py",
    "keras": "keras/*.py",
    "orbax.checkpoint": "orbax.py",
}
# Python's, classes, PyTorch's, and those of TRL's that are written only where they were found.
OTHERS = {"_getframe", "_DataFetcher", "_LRFinder"}
OTHERS |= {"_iterator", "_sampler_iter"}
OTHERS |= {"_metrics", "_total_train_tokens", "_buffered_inputs", "_step"}


@pytest.mark.parametrize("package", PRIVATE_NAMES)
def test_the_table_has_just_the_private_names_that_the_hook_uses(package):
    files = (ROOT / "taskgraph/respot/trainer/frameworks").glob(HOOKS[package])
    used, own = set(), set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name) | ast.FunctionDef(name=name):
                own.add(name)
            case ast.Attribute(attr=name) | ast.Constant(value=str(name)):
                used.add(name)
    private = {name for name in used if name.isidentifier() and name[:1] == "_" != name[1:2]}
    words = " ".join(PRIVATE_NAMES[package].values()).split()
    listed = {word.partition("@")[0] for word in words}

    assert private - own - OTHERS <= listed <= private


@pytest.mark.e2e
def test_a_renamed_field_is_named_and_the_trainer_trains_on(box):
    box.add("lit.py", "signals.py")
    renaming = """
for function in filter(inspect.isfunction, vars(pl.callbacks.ModelCheckpoint).values()):
    code = inspect.unwrap(function).__code__
    names = [name.replace("_last_checkpoint_saved", "_last_file") for name in code.co_names]
    inspect.unwrap(function).__code__ = code.replace(co_names=tuple(names))
"""
    script = (box.dir / "lit.py").read_text()
    box.write("lit.py", script.replace('signals.at("start")', f"import inspect{renaming}"))
    said = box.exec("python", "lit.py").stderr

    assert "ModelCheckpoint has no _last_checkpoint_saved), so respot only watches" in said
    assert len(box.lines("steps")) == 40
