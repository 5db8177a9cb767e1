"""Run the digits example twice, once undisturbed and once interrupted, and compare the two.

It uses only respot's command line, and exits 1 if the interruptions left a trace.
"""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

EXAMPLE = Path(__file__).parent / "digits"
VICTIM = "train[lr=1e-3]"
BLOWS = {
    "step 3000:": ("a notice (SIGTERM)", signal.SIGTERM),
    "step 8000:": ("a hard kill (SIGKILL)", signal.SIGKILL),
}
RESPOT = [sys.executable, "-m", "respot"]


def respot(project: Path, *arguments: str) -> str:
    command = [*RESPOT, *arguments]
    return subprocess.run(
        command, cwd=project, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def run(project: Path, signals: dict[str, tuple[str, signal.Signals]]) -> None:
    """Run the pipeline, and signal the victim's entrypoint when it prints a given line."""
    shutil.copytree(EXAMPLE, project, ignore=shutil.ignore_patterns(".respot", "respot-output"))
    lines = []
    with subprocess.Popen([*RESPOT, "run"], cwd=project, stdout=subprocess.PIPE, text=True) as job:
        for line in job.stdout or ():
            lines.append(line)
            label, _, said = line.rstrip().partition(" | ")
            if label == VICTIM and (cue := next(filter(said.startswith, signals), None)):
                name, number = signals.pop(cue)
                print(f"  >>> {name} for {VICTIM}")
                for child in psutil.Process(job.pid).children():
                    if f"--name={VICTIM}" in child.cmdline():
                        child.send_signal(number)
            elif label == VICTIM and (" after " in said or " resumes " in said):
                print(f"      {said}")
            elif "accuracy" in said:
                print(f"  {said}")
    if job.returncode:
        sys.exit("".join(lines))


def results(project: Path) -> dict[str, str]:
    respot(project, "get", VICTIM, "--to", str(project / ".respot" / "model"))
    weights = (project / ".respot" / "model" / "weights.npz").read_bytes()
    curve = respot(project, "logs", VICTIM, "--curve")
    return {
        "weights": f"sha256 {hashlib.sha256(weights).hexdigest()[:12]}",
        "curve": f"sha256 {hashlib.sha256(curve.encode()).hexdigest()[:12]}, "
        f"{len(curve.splitlines())} steps",
    }


def main(scratch: Path) -> bool:
    print("1. The pipeline, undisturbed")
    run(scratch / "undisturbed", {})
    print("\n2. The same pipeline, interrupted")
    run(scratch / "interrupted", dict(BLOWS))
    print(f"\n3. respot status '{VICTIM}'")
    print(respot(scratch / "interrupted", "status", VICTIM))

    status = json.loads(respot(scratch / "interrupted", "status", VICTIM, "--json"))
    attempts = status["tasks"][0]["attempts"]
    run_ids = {attempt["wandb_id"] for attempt in attempts}
    calm, rough = results(scratch / "undisturbed"), results(scratch / "interrupted")
    print("4. Did the interruptions leave a trace?")
    print(f"  W&B run  {len(attempts)} attempts, {len(run_ids)} run id: {', '.join(run_ids)}")
    for name, value in calm.items():
        verdict = "identical" if rough[name] == value else f"DIFFERENT: {rough[name]} against"
        print(f"  {name:8} {verdict} ({value})")
    outcomes = [attempt["outcome"] for attempt in attempts]
    return calm == rough and len(run_ids) == 1 and outcomes == ["interrupted", "killed", "done"]


if __name__ == "__main__":
    # The pipeline's `python` is to be this one, which has the example's packages.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["WANDB_MODE"] = "disabled"  # The demo sends nothing to anyone's account.
    with tempfile.TemporaryDirectory(prefix="respot-demo-") as folder:
        sys.exit(0 if main(Path(folder)) else "The demo did not end as it should.")
