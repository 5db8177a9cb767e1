"""A notice reaches the trainer, however it is sent and whatever stands in front of the trainer."""

import signal
from signal import SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2

import pytest

pytestmark = pytest.mark.e2e

# It knows nothing of respot, and takes a second signal for an order to stop at once.
SAVER = """
import json, os, signal, sys, time
asked = []
def ask(number, _):
    if asked:
        os._exit(1)
    asked.append(number)
signal.signal(getattr(signal, os.environ.get("SAVES_AT", "SIGTERM")), ask)
print("ready")
while not asked:
    time.sleep(0.01)
time.sleep(0.3)
print("saving")
with open(os.environ["RESPOT_CHECKPOINT_DIR"] + "/step-7.json", "w") as file:
    json.dump({"step": 7}, file)
"""
LOADER = """
import sys, time, torch, respot
if __name__ == "__main__":
    task = respot.current()
    batches = iter(torch.utils.data.DataLoader(
        range(10**6), num_workers=2, multiprocessing_context=sys.argv[1]
    ))
    next(batches), next(batches), task.should_save()
    print("ready")
    while not task.should_save():
        time.sleep(0.01)
    for _ in range(20):
        next(batches)
    with task.checkpoint(7) as folder:
        (folder / "state").write_text("7")
"""
HUGGING_FACE = """
import os, time, torch, transformers
class Net(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": super().forward(x).square().mean()}
class Pace(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 6 and args.process_index == 0:
            print("ready")
            while not os.path.exists(os.environ["PROBE"] + "/go"):
                time.sleep(0.01)
arguments = transformers.TrainingArguments(
    os.environ["RESPOT_CHECKPOINT_DIR"], max_steps=99, use_cpu=True, report_to="none",
    dataloader_num_workers=1,
)
rows = [{"x": x, "labels": 0} for x in torch.randn(2000, 4)]
transformers.Trainer(Net(4, 1), arguments, train_dataset=rows, callbacks=[Pace()]).train()
"""
LIGHTNING = """
import os, time, torch, lightning
class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, x):
        if self.global_step == 6:
            print("ready")
            while not os.path.exists(os.environ["PROBE"] + "/go"):
                time.sleep(0.01)
        return self.layer(x).square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
lightning.Trainer(
    max_steps=99, default_root_dir=os.environ["RESPOT_CHECKPOINT_DIR"], logger=False,
    accelerator="cpu", enable_progress_bar=False,
).fit(Net(), torch.utils.data.DataLoader(torch.randn(2000, 4), num_workers=1))
"""


def stored_after(box, number, *command, to_all, cue="ready", env=None):
    attempt = box.start_exec("--grace", "1h", *command, env=env)
    attempt.expect(cue)
    (attempt.signal_all if to_all else attempt.signal)(number)
    attempt.expect("the command has")
    (box.probe / "go").touch()
    assert attempt.wait() == 75, attempt.output
    assert "Traceback" not in attempt.output or "torchrun" in command
    return box.attempts()[0]["saved"]


@pytest.mark.parametrize("number", [SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2])
def test_an_own_loop_saves_though_its_shell_and_its_tee_die_of_the_same_signal(box, number):
    box.write(
        "loop.py",
        """
        import respot, time
        task = respot.current()
        task.should_save(), print("ready")
        while not task.should_save():
            time.sleep(0.01)
        print("saving")
        with task.checkpoint(7) as folder:
            (folder / "state").write_text("7")
        """,
    )
    script = 'python loop.py | tee log; touch "$PROBE/published"'

    assert stored_after(box, number, "sh", "-ec", script, to_all=True) == 7
    assert not (box.probe / "published").exists()


@pytest.mark.parametrize(("start", "number"), [("fork", SIGTERM), ("spawn", SIGUSR1)])
def test_a_data_loaders_workers_outlive_it_and_still_end_with_their_trainer(box, start, number):
    box.write("loop.py", LOADER)

    assert stored_after(box, number, "python", "loop.py", start, to_all=True) == 7


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("script", "launcher"),
    [(HUGGING_FACE, "torchrun --standalone --nproc-per-node 2"), (LIGHTNING, "python")],
    ids=["Hugging Face", "Lightning"],
)
def test_a_framework_with_workers_stores_the_stopping_step(box, script, launcher):
    box.write("train.py", script)
    command, env = [*launcher.split(), "train.py"], {"OMP_NUM_THREADS": "1"}

    assert stored_after(box, SIGTERM, *command, to_all=True, env=env) == 7


@pytest.mark.parametrize(
    ("number", "saves_at", "to_all"),
    [
        (SIGTERM, "SIGTERM", True),
        (SIGUSR1, "SIGTERM", True),
        (SIGUSR2, "SIGTERM", False),
        (SIGUSR1, "SIGUSR1", False),
    ],
)
def test_a_trainer_with_its_own_handler_gets_one_signal_that_it_knows(
    box, number, saves_at, to_all
):
    box.write("train.py", SAVER)
    env = {"SAVES_AT": saves_at}

    assert stored_after(box, number, "python", "train.py", to_all=to_all, env=env) == 7


@pytest.mark.parametrize(
    "front",
    [
        "subprocess.run([sys.executable, 'train.py']); publish()",
        "os.system('cd . && python train.py && touch $PROBE/published'); publish()",
        "child = subprocess.Popen(['python', 'train.py'], stdout=subprocess.PIPE, text=True)\n"
        "for line in child.stdout: print(line.strip())\n"
        "sys.exit(child.wait())",
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))\n"
        "subprocess.Popen(['python', 'train.py']).wait(); publish()",
    ],
    ids=["run", "shell", "reads its output", "leaves without it"],
)
def test_a_front_end_does_not_hide_the_trainer(box, front):
    box.write("train.py", SAVER)
    start = "import os, signal, subprocess, sys\n"
    start += "def publish(): open(os.environ['PROBE'] + '/published', 'w')\n"
    box.write("front.py", start + front)

    assert stored_after(box, SIGTERM, "python", "front.py", to_all=False) == 7
    assert not (box.probe / "published").exists()


@pytest.mark.parametrize("number", [SIGTERM, SIGUSR1])
def test_with_no_notice_a_signal_does_what_it_always_did(box, number):
    script = (
        f"import os, respot, time; respot.current().should_save(); os.kill(os.getpid(), {number})"
    )
    done = box.exec("python", "-c", f"{script}; time.sleep(1000)", code=128 + number)

    assert f"killed by {signal.Signals(number).name}" in done.stderr


def test_a_script_can_still_end_its_workers_and_they_theirs(box):
    box.write(
        "pool.py",
        """
        import multiprocessing, signal, subprocess, sys, time
        def end_a_child():
            child = subprocess.Popen(["sleep", "1000"])
            child.terminate()
            return child.wait()
        def doze(started):
            started.set()
            time.sleep(1000)
        with multiprocessing.Pool(1) as pool:
            print(pool.apply(end_a_child))
        for handler in (signal.SIG_DFL, lambda *_: sys.exit(3)):
            signal.signal(signal.SIGTERM, handler)
            started = multiprocessing.Event()
            worker = multiprocessing.Process(target=doze, args=(started,), daemon=True)
            worker.start(), started.wait(), worker.terminate(), worker.join()
            print(worker.exitcode)
        """,
    )

    assert box.exec("python", "pool.py").stdout.split() == ["-15", "-15", "3"]
