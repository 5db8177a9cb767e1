"""W&B's Stop button. The SDK looks at the flag every 15 seconds."""

import pytest

from tests.sandbox import until

pytestmark = pytest.mark.e2e

SCRIPT = """
import os, sys, time, respot

task, attempt = respot.current(), int(os.environ["RESPOT_ATTEMPT"])
if sys.argv[1] == "own":
    import wandb
    wandb.init().log({"attempt": attempt}, step=attempt, commit=True)
for step in (1, 2):
    task.log({"loss": 1}, 2 * attempt + step) if sys.argv[1] == "sender" else task.output
print("resumes from", task.resume_from and task.resume_from.name)
while not task.should_save():
    if os.path.exists(os.environ["PROBE"] + "/enough"):
        sys.exit()
    time.sleep(0.05)
with task.checkpoint(2):
    pass
"""


@pytest.mark.parametrize(
    ("writer", "flags"),
    [("own", []), ("sender", ["--nodes=2"]), ("own", ["--nodes=2", "--wandb-ranks=last"])],
    ids=["the script's run", "the sender's, of two nodes", "the second node's"],
)
def test_it_ends_the_task_for_good_and_a_later_start_goes_on(box, wandb, writer, flags):
    def start():
        ranks = [[f"--node-rank={rank}"] for rank in (0, 1)] if flags else [[]]
        command = ["--retries=2", "python", "-c", SCRIPT, writer]
        return [box.start_exec(*flags, *rank, *command) for rank in ranks]

    box.env["WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL"] = "1"
    nodes = start()
    [run] = until(lambda: list(wandb.runs.values()), "a run")
    run.stopped = True
    for node in nodes:
        assert node.wait() == 1, node.output
        assert "it was stopped from W&B (exit 1)" in node.output
    assert box.outcomes() == ["gave up"]

    nodes = start()
    nodes[-1 if writer == "own" else 0].expect("still has the run marked as stopped")
    (box.probe / "enough").touch()
    for node in nodes:
        assert node.wait() == 0, node.output
        assert "resumes from step-2" in node.output
