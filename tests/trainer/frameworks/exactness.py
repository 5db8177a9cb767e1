"""A real framework, interrupted at chosen points, against an undisturbed run."""

import json
import re
from collections import Counter

import yaml

from tests.servers import TOOLS

HF = "--resume_from_checkpoint {path}"
LIGHTNING = "--ckpt_path {path}"


def older(name):
    """The variables that put an older release before the newest. `make thorough` installs it."""
    assert (TOOLS / name).is_dir(), f"run `make {TOOLS.name}/{name}`"
    return {"PYTHONPATH": str(TOOLS / name)}


def undisturbed_and_interrupted(box, task, signals, env=None):
    """Return the steps that were computed twice, once both runs are shown to agree."""
    offline = {"HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_TELEMETRY": 1}
    task = {"retries": 0, "env": {"OMP_NUM_THREADS": 1} | offline | (env or {}), "grace": 60} | task
    box.pipeline(yaml.safe_dump({"name": "p", "tasks": {"t": task}}))
    box.add("signals.py", "hf.py", "lit.py", "hf_stages.py", "lit_stages.py", "sft.py")
    found = []
    for store, listed in (("undisturbed", ""), ("interrupted", signals)):
        for name in ("steps", "exports"):
            (box.probe / name).unlink(missing_ok=True)
        (box.probe / "signals").write_text(listed)
        box.store = ["--store", box.top / store]
        print((said := box.respot("run", *box.store).stdout)[-6000:])
        assert not re.findall(r"warning: .*(?:stored no checkpoint|not fit|resume from).*", said)
        box.respot("get", "t", *box.store, "--to", box.top / f"{store}-output")
        curve = [
            {"step": row["step"]}
            | {k: v for k, v in row["metrics"].items() if "runtime" not in k and "_per_" not in k}
            for row in box.curve("t")
        ]
        found.append((json.loads((box.top / f"{store}-output/result.json").read_text()), curve))
    assert found[1][1] == found[0][1] != []
    assert found[1][0] == found[0][0]
    assert all((box.probe / planned).exists() for planned in signals.split())
    assert len(box.status()["t"]["attempts"]) == len(signals.split()) + 1
    assert "differs" not in [attempt["resume"] for attempt in box.status()["t"]["attempts"]]
    steps = Counter(map(int, box.lines("steps")))
    assert sorted(steps) == list(range(1, 41))
    return sorted(step for step, count in steps.items() if count > 1)
