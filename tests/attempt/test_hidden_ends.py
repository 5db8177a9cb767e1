"""A script file may exit 0 though its trainer has died."""

import pytest

SAVE = "open('out/model.pt', 'w').write('weights')"
SCRIPTS = {
    "killed": f"{SAVE}\nos.kill(os.getpid(), 9)",
    "raises": f"{SAVE}\nraise MemoryError",
    "exits": f"{SAVE}\nraise SystemExit(4)",
    "early": "os.kill(os.getpid(), 9)",
    "loop": "import respot\nrespot.current().should_save()\nos.abort()",
    "fine": SAVE,
    "abrupt": f"{SAVE}\nos._exit(0)",
    "becomes": f"{SAVE}\nos.execvp('true', ['true'])",
    "optional": "open('out/plot.png', 'w')\nraise ImportError",
    "producer": "while True: print('line')",
    "quiet": "import signal\nsignal.signal(13, signal.SIG_DFL)\nwhile True: print('line')",
    "parent": f"import subprocess\nsubprocess.run([sys.executable, 'killed.py'])\n{SAVE}",
    "launcher": "import subprocess\nsubprocess.run([sys.executable, 'killed.py'], check=True)",
    "monitor": "import time\nopen('up', 'w')\ntime.sleep(1000)",
    "optimizes": "import torch\ntorch.optim.SGD([torch.ones(1)])\nos.kill(os.getpid(), 9)",
}
slow = pytest.mark.e2e


def run(box, script, code):
    for name, text in SCRIPTS.items():
        box.write(f"{name}.py", f"import os, sys\n{text}")
    box.write("train.sh", script)
    return box.exec("--checkpoint-dir=out", "bash", "train.sh", code=code).stderr


@pytest.mark.parametrize(
    ("script", "code", "reason"),
    [
        ("set -e; python killed.py 2>&1 | tee log", 137, "killed.py was killed"),
        ("python raises.py; echo finished", 1, "raises.py ended with MemoryError"),
        pytest.param("python exits.py | tee log", 4, "exits.py exited with 4", marks=slow),
        pytest.param("python early.py | tee out/log", 137, "early.py was killed", marks=slow),
        pytest.param("python fine.py; python killed.py | cat", 137, "killed.py", marks=slow),
        pytest.param("python loop.py | cat; python fine.py", 137, "loop.py", marks=slow),
        pytest.param("python raises.py | cat; python -c 1 | cat", 1, "raises.py", marks=slow),
        pytest.param("python launcher.py; true", 1, "launcher.py ended with Called", marks=slow),
        pytest.param("python optimizes.py; true", 137, "optimizes.py was killed", marks=slow),
    ],
)
def test_it_is_not_done_if_the_process_that_trained_last_has_died(box, script, code, reason):
    assert reason in run(box, script, code)
    assert box.outcomes() == ["failed"]


@pytest.mark.parametrize(
    "script",
    [
        "python optional.py || true; python producer.py | head -1",
        pytest.param("python fine.py | tee log; python optional.py | cat || true", marks=slow),
        pytest.param("python quiet.py | head -1", marks=slow),
        pytest.param('echo "$(python early.py)" $(python optional.py || true)', marks=slow),
        pytest.param("python killed.py || python fine.py", marks=slow),
        pytest.param("python exits.py || true", marks=slow),
        pytest.param("python abrupt.py | cat", marks=slow),
        pytest.param("python becomes.py | cat", marks=slow),
        pytest.param("python parent.py | cat", marks=slow),
        pytest.param(
            "python monitor.py & until [ -e up ]; do :; done; python fine.py; kill -9 $!; wait",
            marks=slow,
        ),
    ],
)
def test_any_other_death_is_the_scripts_own_business(box, script):
    run(box, script, 0)
