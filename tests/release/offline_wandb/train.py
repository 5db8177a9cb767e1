"""Each store beside this has two offline attempts of it by that release, under the key `job`."""

import sys
from pathlib import Path

import wandb

import respot

task = respot.current()
run = wandb.init(project="pins", config={"rate": 3}, job_type="train")
for step in (3, 4) if task.resume_from else (1, 2):
    page = wandb.Html(f"<p>{step}</p>", inject=False)
    run.log({"loss": 1 / step, "page": page}, step=step, commit=True)
if not task.resume_from:
    Path(run.dir, "notes.txt").write_text("early")
    run.summary["best"] = 0.9
    with task.checkpoint(2) as folder:
        (folder / "model").write_text("2")
    sys.exit(1)
