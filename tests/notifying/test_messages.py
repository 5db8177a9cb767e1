"""What people are told, through the real Apprise."""

import signal
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

from respot.journal import rules
from respot.notifying import events
from respot.notifying.teller import Recipients, Teller
from respot.store.journal import Journal
from respot.store.opening import open_store
from tests.sandbox import until
from tests.standins.wandb_server import StandIn, environment_for

NOTIFY = "--notify=HOOK"
DIVERGING = """
import respot, time
respot.current().log({"loss": float("nan")}, step=7)
print("gone bad")
time.sleep(600)
"""


@pytest.fixture(autouse=True)
def hook(box, inbox):
    box.env["HOOK"] = inbox.address


def test_a_failure_for_good_is_told_with_its_cause_and_last_lines_and_no_secret(box, inbox):
    script = 'seq 100; printf "50%%\\r100%%\\n"; echo "$HOOK"; echo data > saves/notes.txt; exit 3'
    box.exec(NOTIFY, "--retries=1", "--checkpoint-dir=saves", "--", "sh", "-c", script, code=75)
    assert not inbox.messages
    box.exec(NOTIFY, "--retries=1", "--checkpoint-dir=saves", "--", "sh", "-c", script, code=3)

    [message] = inbox.messages
    assert (message["title"], message["type"]) == ("job has failed", "failure")
    assert message["message"].startswith("the command exited with 3; no retries left\n")
    assert "\n99\n100\n100%\n***\nrespot: attempt 1 failed" in message["message"]
    assert "\n50\n" not in message["message"]
    stored = (path.read_bytes() for path in (box.dir / ".respot").rglob("*") if path.is_file())
    assert not any(b"s3cr3t" in data for data in stored)


@pytest.mark.e2e
def test_a_run_that_diverges_or_stores_nothing_is_stuck_once_and_metrics_say_so(box, inbox):
    box.write("train.py", DIVERGING)
    notify = "notify: {to: [HOOK], stuck_after: 1s}"
    box.pipeline(f'name: a "b"\n{notify}\ntasks: {{train: {{run: python train.py}}}}')
    for _ in range(2):
        running = box.start("run")
        running.expect("loss became nan")
        inbox.expect('a "b": train is stuck')
        until(lambda: len(inbox.messages) == 2, "both messages")
        shown = box.respot("status", "--format=prometheus").stdout
        running.signal(signal.SIGINT)
        running.wait()

    causes = sorted(message["message"].partition("\n")[0] for message in inbox.messages)
    assert len(causes) == 2 and causes[0].endswith("and stored no checkpoint")
    assert causes[1] == "loss became nan at step 7"
    samples = {f.name: f.samples[0] for f in text_string_to_metric_families(shown)}
    assert samples["respot_task_state"].labels == {
        "pipeline": 'a "b"',
        "task": "train",
        "key": box.keys()["train"],
        "state": "running",
    }
    assert [samples[f"respot_task_{n}"].value for n in ("stuck", "failed", "done")] == [1, 0, 0]


@pytest.mark.e2e
def test_done_is_told_only_on_request_and_has_the_link(box, inbox):
    box.add("trainer.py")
    box.exec(NOTIFY, "--", "true", key="quiet")
    with StandIn() as server:
        flags = [NOTIFY, "--notify-when=done", "--wandb-project=p"]
        box.exec(*flags, "--", "python", "trainer.py", env=environment_for(server))

    assert inbox.titles == ["job is done"]
    assert f"/runs/{box.attempts()[0]['wandb_id']}" in inbox.expect("job is done")


@pytest.mark.e2e
def test_a_notifier_that_never_answers_changes_no_ending(box, inbox):
    answer = threading.Event()
    inbox.reply = lambda: answer.wait() and 500
    box.exec(NOTIFY, "--", "sh", "-c", "exit 4", code=4)
    answer.set()

    assert box.outcomes() == ["failed"]


@pytest.mark.e2e
def test_a_failure_before_the_claim_is_told_and_a_bad_address_is_named_at_the_start(box, inbox):
    box.write("file", "")
    box.respot("exec", NOTIFY, "--key=job", "--store=file/store", "--", "true", code=78)
    assert "file" in inbox.expect("job has failed")

    running = box.start_exec(NOTIFY, "--", "sleep", "600", env={"HOOK": "slak://s3cr3t"})
    running.expect("nobody would be told of this task: HOOK holds no address that Apprise knows")
    running.signal(signal.SIGTERM)
    assert running.wait() == 75 and "s3cr3t" not in running.output


def test_an_address_in_place_of_its_variable_is_refused_and_not_repeated(box):
    box.pipeline("name: p\nnotify: {to: [slack://s3cr3t]}\ntasks: {t: {run: x}}")
    for words in (["check"], ["exec", "--notify=slack://s3cr3t", "--", "true"]):
        said = box.respot(*words, code=2).stderr
        assert "must name the environment variable" in said and "s3cr3t" not in said


def test_a_failure_is_the_same_event_after_a_cancel(box):
    box.exec("--", "false", code=1)
    journal = Journal(open_store(str(box.dir / ".respot/store")), "job")
    first = events.failed(journal)
    journal.append("cancel", lambda state, _: rules.cancel(state))
    assert events.failed(journal) == first

    box.exec("--", "false", code=1)
    assert events.failed(journal).name != first.name


@pytest.mark.e2e
def test_of_many_who_see_an_event_one_tells_it_and_each_address_gets_it(box, inbox, monkeypatch):
    box.exec("--", "false", code=1)
    monkeypatch.setenv("ONE", inbox.address)
    monkeypatch.setenv("TWO", f"{inbox.address}/2")
    tellers = [Teller(print) for _ in range(6)]
    for teller in tellers:
        journal = Journal(open_store(str(box.dir / ".respot/store")), "job")
        teller.tell(
            events.failed(journal), Recipients(["ONE", "TWO"], (), None, None), "j", journal
        )
    for teller in tellers:
        teller.finish(60)

    assert inbox.titles == ["j has failed"] * 2
    box.respot("gc", "--older-than=0", "--yes")
    assert not list((box.dir / ".respot/store").rglob("told/*"))
