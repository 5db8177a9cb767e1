"""A bad pipeline file exits 2 with its file, line and cause."""

import pytest

from respot.cli.main import main

HEAD = "name: p\ntasks:\n  train:\n    run: python train.py\n"  # The next line is the fifth.
BOMB = "name: p\nvars:\n  a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)

CASES = [
    # YAML
    (HEAD + "\tretries: 1\n", 5, "spaces, not tabs"),
    (HEAD + "    env: {A: 1\n", 6, "not valid YAML"),
    (HEAD + "  b:\n    run: echo loss: 1\n", 6, 'quote any text that contains ": "'),
    (HEAD + "    image: {{ image }}\n", 5, "must be in quotes"),
    (HEAD + "    watch: [a-{{ x }}]\n", 5, "must be in quotes"),
    (HEAD + "    watch: *cfg\n", 5, "refers to no anchor"),
    (HEAD + "    image: !!python/name:os.system\n", 5, "has no meaning here"),
    (HEAD + "    run: again\n", 5, '"run" is repeated; line 4'),
    (HEAD + "  train: {run: again}\n", 5, '"train" is repeated; line 3'),
    (HEAD + "---\nname: q\n", 6, "second YAML document"),
    (HEAD + "    image: caf\udce9 x\n", 5, "not UTF-8"),
    (HEAD + "vars: {a: " + "[" * 100 + "]" * 100 + "}\n", 5, "levels deep"),
    (BOMB, 9, "aliases expanded"),
    (HEAD + "    image:\u00a0x\n    retries: 1\n", 6, "no-break space"),
    ("```yaml\n" + HEAD + "```\n", 1, "Markdown fence"),
    ("- a list\n", 1, "must be a map"),
    ("", 1, '"name" is missing'),
    (HEAD + '    resources: "{{ {1: 2} }}"\n', 5, 'has unknown setting "1"'),
    # Keys and values
    ("name: p\n", 1, "there are no tasks"),
    (HEAD + "task: {}\n", 5, 'unknown setting "task". Did you mean "tasks"?'),
    (HEAD + "    neds: [a]\n", 5, 'unknown setting "neds". Did you mean "needs"?'),
    (HEAD + "    resources:\n      gpus: 1\n", 6, 'unknown setting "gpus". Did you mean "gpu"?'),
    (HEAD + "defaults:\n  imag: x\n", 6, 'Did you mean "image"?'),
    (HEAD + "tracking:\n  wandb:\n    projet: x\n", 7, 'Did you mean "project"?'),
    (HEAD + "tracking:\n  wandb:\n    project: a/b\n", 7, '"tracking.wandb.project" is "a/b"'),
    (HEAD + "  eval: {needs: [train]}\n", 5, 'task "eval" has no "run"'),
    (HEAD + "  eval: echo\n", 5, 'task "eval" must be a map'),
    (HEAD + "  a b: {run: x}\n", 5, "task name"),
    (HEAD + "  b: {run: ''}\n", 5, '"run" is empty'),
    (HEAD + "  b: {run: {a: b}}\n", 5, "a string for sh, or a list"),
    (HEAD + "    retries: -1\n", 5, '"retries" is "-1", but must be a whole number'),
    (HEAD + "    timeout: soon\n", 5, '"timeout" is "soon", but must be a duration'),
    (HEAD + "    spot: maybe\n", 5, "must be 'prefer', 'require' or 'never'"),
    (HEAD + "    image: [a, b]\n", 5, "must be one value"),
    (HEAD + "    resources: 2\n", 5, '"resources" must be a map'),
    (HEAD + "    resources: {memory: 32}\n", 5, "a size with its unit"),
    (HEAD + "    checkpoint:\n      every: 1m\n      keep: 0\n", 7, "1 or more"),
    (HEAD + "    checkpoint: {dir: .}\n", 5, "for checkpoints alone"),
    (HEAD + "    env: {A-B: 1}\n", 5, "not a valid name"),
    (HEAD + "    env: {RESPOT_KEY: 1}\n", 5, "a variable that respot sets"),
    (HEAD + "    env: [A=1]\n", 5, '"env" must be a map'),
    (HEAD + "    secrets:\n      - OK\n      - not ok\n", 7, "a variable's name"),
    (HEAD + "    data: {corpus: nowhere}\n", 5, "does not exist"),
    (HEAD + "    watch: [conf/*.yaml]\n", 3, "matches no project file"),
    (HEAD + "include: [missing.yaml]\n", 5, "cannot read missing.yaml"),
    (HEAD + "include: respot.yaml\n", 5, "includes the file that includes it"),
    (HEAD + "vars_from: missing.yaml\n", 5, "cannot read missing.yaml"),
    (HEAD + "store: http://host/x\n", 5, "is not a path, or an address"),
    (HEAD + "    data: {a: 's3:/bucket'}\n", 5, "is not a path, or an address"),
    (HEAD + "    checkpoint: {format: hugginface}\n", 5, 'Did you mean "huggingface"?'),
    (HEAD + '    checkpoint: {resume_args: "a \'"}\n', 5, "cannot be split"),
    (HEAD + "  b:\n    run: a && b\n    checkpoint: {resume_args: -r}\n", 6, "must say where"),
    (HEAD + "  b:\n    run: a {{ resume }}\n", 6, 'needs "checkpoint.resume_args"'),
    (HEAD + "    metrics: jsonl\n", 5, "is not json, marian, or a regular expression"),
    (HEAD + "    metrics: (?P<step\n", 5, "is not a regular expression"),
    (HEAD + "tracking: {wandb: {artifact: maybe}}\n", 5, "must be true or false"),
    (HEAD + "tracking: {mlflow: {uri: 'http://me:pw@host'}}\n", 5, "no password in it"),
    # The graph
    (
        HEAD + "    needs:\n      - prepar\n  prepare: {run: x}\n",
        6,
        'task "train" needs "prepar", which is not defined. Did you mean "prepare"?',
    ),
    (HEAD + "    needs: [b]\n  b: {run: x, needs: [train]}\n", 5, "train → b → train"),
    (HEAD + "    needs: [train]\n", 5, "train → train"),
    (HEAD + "    matrix: {lr: }\n", 5, "has no values"),
    (HEAD + "    matrix: {lr: []}\n", 3, "every task is dropped"),
    (HEAD + "    when: backtranslate\n", 5, "must be true, false, or one expression"),
    (HEAD + "    retry_on: [0]\n", 5, "an exit code from 1 to 255"),
    (HEAD + "    max_parallel: 0\n", 5, '"max_parallel" is "0"'),
    (HEAD + "    image: {path: a.tar}\n", 5, 'either "index" or "need"'),
    (HEAD + "    data: {d: 'https://a.example/b'}\n", 5, "needs a checksum"),
    (HEAD + "  b: {run: x, needs: 'train[lr=1]'}\n", 5, "is no instance of that task"),
    (HEAD + "    matrix: {n: 1}\n  b: {run: x, needs: 'train[n=2]'}\n", 6, "does not have"),
    (HEAD + "    matrix: {lr: [1, 1]}\n", 5, 'gives "train[lr=1]" twice'),
    (HEAD + "    matrix: [1, 2]\n", 5, '"matrix" must be a map'),
    (HEAD + "    matrix: {output: [1]}\n", 5, "a name that respot sets"),
    (
        HEAD + "    matrix: {a: '{{ range(999) }}', b: '{{ range(999) }}'}\n",
        5,
        "over 100,000 tasks",
    ),
    (
        HEAD + "    matrix: {lr: [1]}\n  b:\n    run: x\n    matrix: {lr: [2]}\n    needs: train\n",
        9,
        'task "b[lr=2]" needs "train" with lr=2',
    ),
    # Templates
    (
        HEAD + "    image: a{{ step }}\nvars: {steps: 1}\n",
        5,
        '"step" is not defined. Did you mean "steps"?',
    ),
    (HEAD + "  b:\n    needs: train\n    run: x {{ inputs.trian }}\n", 7, 'Did you mean "train"?'),
    (HEAD + "    matrix: {a: '{{ [nope] }}'}\n", 5, '"nope" is not defined'),
    (HEAD + "  b:\n    run: x {{ a\n", 6, "bad template"),
    (HEAD + "  b:\n    run: x {{ 1 | nope }}\n", 6, "No filter named 'nope'"),
    (HEAD + "  b:\n    run: x {{ 1 / 0 }}\n", 6, "division by zero"),
    (HEAD + "  b:\n    run: x {{ [1, 2] }}\n", 6, "| each"),
    (HEAD + "  b:\n    run: x {{ ''.__class__.__mro__ }}\n", 6, "unsafe"),
    (HEAD + "  b:\n    run: x `y {{ 'a b' }}`\n", 6, "cannot be kept as text"),
    (HEAD + "  b:\n    run: x ${{ 1 }}\n", 6, "just before a value"),
    (HEAD + "  b:\n    run: x {{ 'a' * 140000 }}\n", 6, "bytes in one argument"),
    (HEAD + "vars:\n  a: '{{ b }}'\n  b: '{{ a }}'\n", 6, "a → b → a"),
]


@pytest.mark.parametrize(("text", "line", "cause"), CASES, ids=[case[2] for case in CASES])
def test_each_kind_of_bad_file_is_explained(tmp_path, monkeypatch, capsys, text, line, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "respot.yaml").write_bytes(text.encode(errors="surrogateescape"))

    assert main(["check"]) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert message.startswith(f"respot.yaml:{line}: ")
    assert cause in message


@pytest.mark.parametrize("command", ["check", "graph", "run", "status", "render --to kubernetes"])
def test_an_error_in_an_included_file_names_that_file_and_nothing_runs(box, command):
    box.pipeline(HEAD + "include: [conf/base.yaml]\n")
    box.write("conf/base.yaml", "defaults:\n  retries: many\n")
    done = box.respot(*command.split(), code=2)

    assert done.stderr.startswith('conf/base.yaml:2: "retries" is "many"')
    assert not (box.dir / ".respot").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("check --set step=1", 'Did you mean "steps"?'),
        ("check --set steps", "NAME=VALUE"),
        ("check other.yaml", "cannot read other.yaml"),
        ("run --only trian", 'Did you mean "train"?'),
        ("stats", 'Did you mean "status"?'),
        ("get", "name the task"),
        ("exec --key k", "name the command"),
        ("exec --key ../k -- true", "is not a key"),
        ("exec --key k --grace soon -- true", "is not a duration"),
    ],
)
def test_bad_usage_exits_2_with_one_line(box, arguments, cause):
    box.pipeline(HEAD + "vars: {steps: 1}\n")
    [message] = box.respot(*arguments.split(), code=2).stderr.splitlines()

    assert cause in message
