"""A hooked trainer starts after its newest save, and finds the earlier ones when it needs them."""

import re
import threading

import pytest

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(600)]


@pytest.mark.parametrize(
    ("framework", "kept"),
    [
        ("huggingface", [15, 20, 25, 30, 35, 40]),
        pytest.param("lightning", list(range(5, 41, 5)), marks=pytest.mark.thorough),
    ],
)
def test_they_come_behind_its_start_and_a_notice_does_not_wait_for_them(box, s3, framework, kept):
    box.add("averager.py", "signals.py")
    (box.probe / "signals").write_text("step-31:TERM step-33:TERM")
    command, released = (
        ("--workdir", box.top / "work", "python", "averager.py", framework),
        threading.Event(),
    )

    def hold_up(request, forward):
        if request.method == "GET" and re.search(r"/checkpoint-15\b", request.path):
            released.wait(30)
        return forward(request)

    box.exec(*command, code=75)
    s3.proxy.fault, command = hold_up, command[2:]
    said = box.exec(*command, code=75).stderr
    assert re.search(r"resumes from step 31 .* of earlier saves follows", said)
    assert box.checkpoints()[-1]["step"] == 33

    attempt = box.start_exec(*command)
    attempt.expect_all("of earlier saves follows", "at step 35")
    released.set()
    assert attempt.wait() == 0
    assert f"averages {kept}" in attempt.output
    assert "warning: " not in said + attempt.output


def test_newest_of_spares_the_best_that_the_hook_names(box):
    box.add("hf.py", "signals.py")
    text = (box.dir / "hf.py").read_text().replace("save_total_limit=2", "greater_is_better=True")
    box.write(
        "hf.py",
        text.partition('signals.at("export")')[0]
        + "print('best', trainer.state.best_model_checkpoint)",
    )
    said = box.exec("--checkpoint-newest-of=checkpoint-*", "python", "hf.py").stdout
    box.respot("get", "--key=job", "--to=got")

    best = re.search(r"best .*/(checkpoint-\d+)", said)[1]
    assert best != "checkpoint-40"
    assert {path.name for path in (box.dir / "got").iterdir()} == {best, "checkpoint-40"}
