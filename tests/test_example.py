import re
import shutil
import subprocess
import sys

import pytest

from tests.manual.pages import README, assert_printed, blocks
from tests.sandbox import ROOT


@pytest.mark.e2e
def test_the_demo_learns_and_its_interruptions_leave_no_trace(box):
    command = [sys.executable, ROOT / "examples/demo.py"]
    done = subprocess.run(command, cwd=box.dir, env=box.env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("identical") == 2
    assert float(re.search(r"lr=1e-3: accuracy ([\d.]+)%", done.stdout)[1]) > 96
    assert_printed("".join(blocks(README, "text")).splitlines(), done.stdout)


@pytest.mark.e2e
@pytest.mark.thorough
@pytest.mark.timeout(400)
def test_the_loop_passes_the_drill(box):
    shutil.copytree(ROOT / "examples/loop", box.dir, dirs_exist_ok=True)

    said = box.respot("drill", "--set=epochs=6").stdout

    assert "left no trace" in said and "warning" not in said
    assert set(re.findall(r"notice .* same +(\d+)", said)) == {"0"}
