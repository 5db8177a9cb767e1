"""Logs steps 1 to 30 to its own W&B run, and knows nothing of respot. It saves every tenth.

The first argument is how it logs. `hold=N` idles after step N in attempt 0. `wait=N` goes on only
once the store has that step.
"""

import json
import os
import sys
import time
from pathlib import Path

import wandb

attempt, how = int(os.environ["RESPOT_ATTEMPT"]), sys.argv[1]
run = wandb.init(project="own", config={"resume": os.environ.get("RESPOT_RESUME_FROM")})
run.define_metric("loss", summary="min,mean")
wandb.log({"size": 7})
resumed = os.environ.get("RESPOT_RESUME_FROM")
for step in range(json.loads(Path(resumed).read_text()) + 1 if resumed else 1, 31):
    row = {"loss": abs(step - 5), "by": attempt, "more": {"at": step}}
    if step % 7 == 0:
        row["page"] = wandb.Html(f"<p>{step}</p>", inject=False)
    if how == "step":
        run.log(row, step=step, commit=True)
    else:
        wandb.log(row, commit=False)
        wandb.log({"trainer/global_step": step} if how == "axis" else {})
    assert run.step == step + 1 or run.offline
    assert run.disabled or run.summary["more"]["at"] == step
    time.sleep(0.02)
    if step % 10 == 0:
        Path(os.environ["RESPOT_CHECKPOINT_DIR"], f"step-{step}.json").write_text(str(step))
    while f"wait={step}" in sys.argv and not any(Path(".respot").rglob(f"step-{step}.json")):
        time.sleep(0.02)
    if f"hold={step}" in sys.argv and not attempt:
        print("holding")
        time.sleep(600)
run.summary["by"] = "all"
if how != "counted":
    run.finish()
