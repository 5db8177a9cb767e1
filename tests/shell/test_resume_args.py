import shlex

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from respot.shell.resume_args import with_resume

PATH = "/it's here/ckpt"
QUOTED = "'/it'\"'\"'s here/ckpt'"


@pytest.mark.parametrize(
    ("command", "resumed", "fresh"),
    [
        (["x", "a"], ["x", "a", "-r", PATH], ["x", "a"]),
        (["x", "{{ resume }}", "a"], ["x", "-r", PATH, "a"], ["x", "a"]),
        (["bash", "run.sh", "-c", "a;b"], ["bash", "run.sh", "-c", "a;b", "-r", PATH], None),
        (["sh", "-c", "x 'a;b' 2>&1"], ["sh", "-c", f"x 'a;b' 2>&1 -r {QUOTED}"], None),
        (
            ["env", "A=1", "bash", "-o", "pipefail", "-c", "x {{resume}} | y '{{ resume }}'"],
            ["env", "A=1", "bash", "-o", "pipefail", "-c", f"x -r {QUOTED} | y '{{{{ resume }}}}'"],
            ["env", "A=1", "bash", "-o", "pipefail", "-c", "x  | y '{{ resume }}'"],
        ),
    ],
)
def test_the_words_go_last_or_at_the_mark_and_only_with_a_checkpoint(command, resumed, fresh):
    assert with_resume(command, "-r {path}", PATH) == resumed
    assert with_resume(command, "-r {path}", None) == (fresh or command)


@pytest.mark.parametrize(
    "script", ["a && b", "a; b", "a | b", "a\nb", "a # note", "bash -c 'a'", "a '{{ resume }}'"]
)
def test_a_script_where_they_would_miss_the_trainer_is_refused_at_once(script):
    with pytest.raises(ValueError, match="must say where"):
        with_resume(["sh", "-c", script], "--resume", None)


@pytest.mark.parametrize("path", ["/out/last.ckpt", "/a b/last.ckpt", "/out/epoch=1-step=9.ckpt"])
def test_hydra_reads_the_path(path):
    [_, word] = with_resume(["x"], "ckpt_path='{path}'", path)

    assert OverridesParser.create().parse_override(word).value() == path


@pytest.mark.parametrize(
    "line",
    [
        "python t.py --src sh -c config.yml",
        "uv run t.py --src sh -c 'my config.yml'",
        "./translate en sh -c config.yml",
        "./train.sh -c config.yaml",
    ],
)
def test_an_argument_is_not_a_shell_because_of_its_name(line):
    assert with_resume(shlex.split(line), "-r", "path") == [*shlex.split(line), "-r"]
    assert with_resume(["sh", "-ec", line], "-r", "path") == ["sh", "-ec", f"{line} -r"]


@pytest.mark.parametrize("start", ["srun --pty", "timeout 1h", "mywrapper", "python launch.py --"])
def test_a_shell_that_something_else_starts_is_one(start):
    command = [*start.split(), "bash", "-c"]

    assert with_resume([*command, "./t --lr 1"], "-r", "path") == [*command, "./t --lr 1 -r"]
