import math

import pytest

from respot.journal.printed_metrics import LineReader, parse_metrics
from tests import outside_data
from tests.sandbox import ROOT

REGEX = r"step (?P<step>[\d,]+): loss (?P<loss>\S+)"


def read(how, data, size=7):
    reader = LineReader([parse_metrics(how)])
    return [row for at in range(0, len(data), size) for row in reader.feed(data[at : at + size])]


def test_json_lines_give_their_numbers():
    lines = (
        b'INFO {"global_step": 3, "val": {"acc": 0.5}, "tag": "x"} ok\n{"f1": 1}\n{broken\n[1]\n'
    )

    assert read("json", lines) == [(3, {"val/acc": 0.5}), (None, {"f1": 1})]


@pytest.mark.parametrize("size", [pytest.param(1, marks=pytest.mark.e2e), 7, 1 << 16])
def test_bars_colours_bad_bytes_and_long_lines_do_no_harm(size):
    data = b"\r 10%\rstep 1: loss 2.5\r\n\x1b[32mstep \x1b[1m2\x1b[0m: loss 1e-3\n"
    data += b"\xff\xfe step 1,000: loss nan\n"
    data += b"step 4: loss 9 " + b"x" * 40_000 + b"\nstep 5: loss n/a\nstep 6: loss -inf,\n"
    rows = read(REGEX, data, size)

    assert math.isnan(rows[2][1].pop("loss"))
    assert rows == [
        (1, {"loss": 2.5}),
        (2, {"loss": 0.001}),
        (1000, {}),
        (5, {}),
        (6, {"loss": -math.inf}),
    ]


@pytest.mark.parametrize("step", ["NaN", "-1", "1.5", "1e999"])
def test_a_step_that_is_none_gives_no_row(step):
    assert read("json", b'{"step": %s, "loss": 1}\n' % step.encode()) == []


def test_marians_training_and_validation_lines():
    training = "Ep. 2 : Up. 50 : Sen. 1,200 : Cost 3.5 * 9 after 99 : Time 1.5s : 10.0 words/s"
    validation = "[valid] Ep. 2 : Up. 50 : chrf : 41.5 : stalled 3 times (last best: 42)"

    assert read("marian", f"[now] {training}\n[now] {validation}\n".encode()) == [
        (50, {"epoch": 2, "sentences": 1200, "cost": 3.5, "seconds": 1.5, "words_per_second": 10}),
        (50, {"epoch": 2, "valid/chrf": 41.5, "valid/chrf/stalled": 3}),
    ]


def test_a_made_up_marian_log_with_a_workers_prefix_and_a_restart():
    rows = read("marian", (ROOT / "tests/journal/marian_sample.txt").read_bytes())

    assert [(step, row["cost"], row["gradient_norm"]) for step, row in rows if "cost" in row] == [
        (500, 7.5, 2.25),
        (1000, 5.25, 1.5),
        (1500, 4.5, 1.25),
        (1500, 4.75, 1.125),
    ]
    assert [(step, row) for step, row in rows if "cost" not in row] == [
        (1000, {"epoch": 1, "valid/chrf": 12.5, "valid/chrf/stalled": 0}),
        (1500, {"epoch": 2, "valid/ce-mean-words": 4.25, "valid/ce-mean-words/stalled": 1}),
    ]


@pytest.mark.parametrize(("name", "counts"), [("taskcluster", (102, 102)), ("student", (550, 324))])
def test_real_marian_logs_give_every_row(name, counts):
    log = outside_data.required("marian", f"{name}.log")
    rows = [metrics for _, metrics in read("marian", log.read_bytes(), 4096)]

    training = sum({"cost", "gradient_norm", "words_per_second"} <= set(row) for row in rows)
    assert (training, sum(any(key.startswith("valid/") for key in row) for row in rows)) == counts


def test_a_task_that_only_prints_gets_a_curve(box):
    script = (
        r"printf 'step 1: loss 2\r'; echo 'step 1: loss 2' >&2; printf 'acc 0.5\nstep 2: loss 1'"
    )
    box.exec("--metrics", REGEX, "--metrics", r"acc (?P<acc>\S+)", "sh", "-c", f"({script}) 2>&1")

    assert box.curve("--key", "job") == [
        {"step": 1, "metrics": {"loss": 2, "acc": 0.5}},
        {"step": 2, "metrics": {"loss": 1}},
    ]
