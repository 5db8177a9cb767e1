"""Generated scripts with a notice at every step, against their undisturbed runs.

Each is exact, or the check says that it differs. The framework's own resume then differs too.
"""

import functools
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.trainer.frameworks.generated.options import HUGGING_FACE, LIGHTNING, TRL, covering

HERE = Path(__file__).parent
pytestmark = [pytest.mark.e2e, pytest.mark.timeout(600)]
SCRIPTS = {"lightning": covering(LIGHTNING), "huggingface": covering(HUGGING_FACE), "trl": TRL}
IN_CI = {"lightning": (), "huggingface": (), "trl": ()}


@pytest.fixture(scope="module")
def forks():
    @functools.cache
    def start(name):
        folder = undo.enter_context(tempfile.TemporaryDirectory())
        env = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HOME": folder, "PATH": ""}
        command = [sys.executable, HERE / "forks.py", "serve", f"{folder}/socket", f"{name}_runs"]
        server = undo.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE))
        undo.callback(server.kill)
        assert b"ready\n" in server.stdout
        return [sys.executable, "-S", str(HERE / "forks.py"), "run", f"{folder}/socket"]

    with ExitStack() as undo:
        yield start


def trail(box):
    """By step, the attempt and the weights that it began with. No step is there twice."""
    rows = [line.split() for line in (box.dir / "trail").read_text().splitlines()]
    (box.dir / "trail").unlink()
    assert len({step for _, step, _ in rows}) == len(rows)
    return {step: (int(attempt), weights) for attempt, step, weights in rows}


def first_parting(one, other):
    """The attempt that has the first step that differs."""
    return next((own[0] for step, own in other.items() if own[1] != one.get(step, "--")[1]), None)


def alone(box, command, step=""):
    done = subprocess.run(command, cwd=box.dir, env=box.env | {"ALONE": str(step)}, check=False)
    return trail(box) if done.returncode == 0 else None


@pytest.mark.parametrize(
    ("name", "number"),
    [
        pytest.param(
            name,
            number,
            marks=[pytest.mark.xdist_group(name)]
            if number in IN_CI[name]
            else pytest.mark.thorough,
        )
        for name, scripts in SCRIPTS.items()
        for number in range(len(scripts))
    ],
)
def test_a_resume_is_exact_or_said_to_differ(box, forks, record_property, name, number):
    print(options := SCRIPTS[name][number])
    command = [*forks(name), str(options["ranks"]), json.dumps(options)]
    box.env |= {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(command, cwd=box.dir, env=box.env, check=True)
    expected = trail(box)
    while True:
        shutil.rmtree(box.dir / "out", ignore_errors=True)
        line = ["sh", "-c", 'ENTRYPOINT=$$ exec "$@"', "-", "respot", "exec", "--key=job"]
        line += ["--checkpoint-dir=out", "--", *command]
        code = subprocess.run(line, cwd=box.dir, env=box.env, check=False).returncode
        if code != 75:
            break
    assert code == 0
    found, [task] = trail(box), box.status("--key=job").values()
    parting, verdicts = first_parting(expected, found), [a["resume"] for a in task["attempts"]]

    assert len(verdicts) > 2
    if parting is None:
        assert (list(found), set(verdicts[1:])) == (list(expected), {"same"})
    else:
        assert "differs" in verdicts[: parting + 1]
        whole = alone(box, command)
        own = alone(box, command, task["attempts"][verdicts.index("differs")]["resumed_from"])
        assert not own or own["end"][1] != whole["end"][1]
    record_property("result", "exact" if parting is None else "differs")
