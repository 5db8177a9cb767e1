import pytest


def warnings(load, run):
    return load("name: p\ntasks:\n  t:\n    run: " + run.replace("\n", "\n      ")).warnings


@pytest.mark.parametrize(
    ("run", "warning"),
    [
        (">-\npython t.py \\\n--lr 1", 'a backslash before "--lr"'),
        ("python t.py \\\n--lr 1", 'a backslash before "--lr"'),
        (">-\npython t.py\n  --lr 1", 'a line break before "--lr"'),
        (">-\npython t.py\n  lr=1", 'a line break before "lr=1"'),
        (">-\npython t.py\n\n--lr 1", 'a line break before "--lr"'),
        ("|\npython t.py \\\n  --lr 1\n  --steps 2", 'a line break before "--steps"'),
        ("python a.py | python t.py", "the pipe `python a.py | python t.py`"),
    ],
)
def test_a_command_that_is_not_what_it_looks_like_gets_a_warning(load, run, warning):
    [found] = warnings(load, run)

    assert f'respot.yaml:3: warning: task "t" has {warning}' in found


@pytest.mark.parametrize(
    "run",
    [
        ">-\npython t.py\n--lr 1",
        ">-\npython t.py \\\n  --lr 1",
        "|\npython t.py \\\n  --lr 1 &&\n  python u.py my\\ file\npython v.py | tee log",
        "|\nfor n in 1 2; do\n  # a note\n  if true\n  then\n    echo $n\n  fi\ndone",
        "|\npython - <<EOF\nif True:\n  print(1 | 2)\nEOF",
        "|\npython -c '\nif True:\n  print(1)\n'",
    ],
)
def test_an_ordinary_script_gets_none(load, run):
    assert not warnings(load, run)


def test_a_pipe_in_a_script_of_the_project_gets_one(box, load):
    box.write("train.sh", "python t.py | tee log")

    assert "runs train.sh, whose pipe" in warnings(load, "sh train.sh")[0]


def test_files_of_secrets_stay_behind_unless_a_task_names_them(box, load):
    for name in (".env.local", "a/.envrc", ".env.example", ".env.train", ".environment"):
        box.write(name, "A=1")
    graph = load("name: p\ntasks: {t: {run: . ./.env.train, watch: '**'}}")

    files = {entry.path for entry in graph.project.listing if entry.kind == "file"}
    assert files == {"respot.yaml", ".env.train", ".environment"}
    assert ".env.local" in graph.tasks["t"].recipe.code  # Its key has always counted it.
    assert "leaves out .env.local, a/.envrc, as" in graph.warnings[0]
