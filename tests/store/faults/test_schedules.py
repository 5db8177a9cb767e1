"""Under any schedule of faults that ends, a task gives the undisturbed result, and never 78."""

import re
import shutil
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from respot.files.checksums import checksum_of
from respot.files.listing import content_digest, scan
from respot.store.inputs import project_copy
from respot.store.inputs.sources import Input, inputs_name, put_data, put_inputs
from respot.store.journal import Journal
from respot.store.transfers import fetching
from respot.store.transfers.progress import Meter
from tests.sandbox import RESPOT, Running, numbers_in
from tests.standins.proxy import Proxy
from tests.store.faults.schedule import Schedule

SIZES = {False: 20_000, True: 8_500_000}
RUN_AGAIN = (69, 75, -signal.SIGKILL, -signal.SIGTERM)


def summed(folder):
    return [
        replace(entry, checksum=checksum_of([(folder / entry.path).read_bytes()]))
        for entry in scan(folder)
    ]


@pytest.fixture
def task(box, s3):
    """The flags of a submitted task, which has a project copy and each kind of input."""
    store, code, data = s3.objects, box.top / "code", box.write("data/corpus", "words").parent
    code.mkdir()
    shutil.copy(Path(__file__).with_name("trainer.py"), code)
    project_copy.put_code(store, code, summed(code))
    put_data(store, data, summed(data), Meter("", 0, print))
    box.exec("sh", "-c", "echo vocabulary > $RESPOT_OUTPUT_DIR/vocab", key="prepare")
    for name in ("a", "b"):
        store.write(f"outside/{name}", name.encode() * 100)
    wanted = [
        Input("local", data=content_digest(summed(data))),
        Input("prepare", key="prepare"),
        Input("outside", url=f"{s3.url}/outside"),
    ]
    put_inputs(store, wanted)
    return ["--code", content_digest(summed(code)), "--inputs", inputs_name(wanted)]


class Trial:
    """One key. Each attempt has a new machine, so nothing tells it that it is a retry."""

    def __init__(self, box, store, task, key, is_large):
        self.box, self.store, self.key = box, store, key
        self.flags = [*box.store, "--key", key, "--keep", "2", *task]
        self.command = ["--", "python", "trainer.py", str(SIZES[is_large])]
        self.folder, self.said = box.top / key, ""
        self.exits = []

    def run(self, url, schedule=None, flags=()):
        while True:
            machine = self.folder / str(len(self.exits))
            machine.mkdir(parents=True)
            command = [*RESPOT, "exec", *self.flags, *flags, *self.command]
            attempt = Running(command, cwd=machine, env=self.box.env | {"AWS_ENDPOINT_URL": url})
            if schedule:
                schedule.process = attempt
            self.exits.append(attempt.wait())
            stored = re.findall(r"step (\d) is in the store", self.said)
            self.said += f"{attempt.output}[exit {self.exits[-1]}]\n"
            for step in re.findall(r"started from (\d)", attempt.output):
                assert step >= max(stored, default="0"), "a stored checkpoint was lost"
            if self.exits[-1] == 0:
                return
            assert self.exits[-1] in RUN_AGAIN, f"exit {self.exits[-1]}"
            assert len(self.exits) < 8, "it does not end"

    def result(self):
        """Read with no faults. Every kept checkpoint must be sound too."""
        state = Journal(self.store, self.key).state()
        for number, file_set in enumerate(state.file_sets):
            fetching.deliver(self.store, file_set, self.folder / f"stored-{number}")
        return state.output.content

    def curve(self):
        return [(row["step"], row["metrics"]) for row in self.box.curve("--key", self.key)]


def test_a_task_ends_as_if_undisturbed(box, s3, task, request):
    seeds = numbers_in(request.config.getoption("schedules"))
    store = s3.objects
    calm = {large: Trial(box, store, task, f"calm-{large}", large) for large in SIZES}
    for trial in calm.values():
        trial.run(s3.proxy.url)
    undisturbed = {large: (trial.result(), trial.curve()) for large, trial in calm.items()}

    def play(seed):
        schedule = Schedule(seed)
        trial = Trial(box, store, task, f"seed-{seed}", schedule.is_large)
        output, curve = undisturbed[schedule.is_large]
        try:
            with Proxy(s3.proxy.port) as proxy:
                proxy.fault = schedule
                trial.run(proxy.url, schedule)
                if schedule.is_fetched_again:
                    trial.run(proxy.url, schedule, ["--output", str(trial.folder / "out")])
                    assert content_digest(summed(trial.folder / "out")) == output, "delivery"
            assert trial.result() == output, "the output differs"
            assert seed % 4 or trial.curve() == curve, "the curve differs"
            assert "cannot resume" not in trial.said, "a sound checkpoint was passed over"
        except Exception as error:
            return schedule.met, trial.exits, f"seed {seed}: {error}\n{schedule.met}\n{trial.said}"
        finally:  # A thousand would fill the disk.
            shutil.rmtree(trial.folder, ignore_errors=True)
            store.delete([o.path for o in store.walk(f"tasks/{trial.key}") if o.size > 1e6])
        return schedule.met, trial.exits, None

    with ThreadPoolExecutor(request.config.getoption("schedules_at_once")) as pool:
        met, exits, failures = zip(*pool.map(play, seeds), strict=True)
    failures = [failure for failure in failures if failure]
    print(f"{len(seeds) - len(failures)} of {len(seeds)} schedules gave the undisturbed result")
    print("faults:", dict(sum(met, Counter())))
    print("exits:", dict(Counter(code for codes in exits for code in codes)))
    print("failed:", [failure.partition("\n")[0] for failure in failures])
    assert not failures, "\n".join(failures[:10])
