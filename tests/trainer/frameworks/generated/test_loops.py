"""Generated loops that state their state, against the same scripts with no respot."""

import re
from collections import Counter

import pytest

from tests.trainer.frameworks.generated.options import LOOP, covering, plain

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(600)]
SCRIPTS = [*covering(LOOP), plain("loop") | {"compiled": True}]
IN_CI, OF_CI = (3,), pytest.mark.xdist_group("loop")


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(n, marks=OF_CI if n in IN_CI else pytest.mark.thorough)
        for n in range(len(SCRIPTS))
    ],
)
def test_a_notice_at_every_step_leaves_no_trace(box, script, number):
    print(options := SCRIPTS[number])
    expected = (own := script("loop", options)).alone()
    found, attempts = own.interrupt_each_step(), box.attempts()

    assert len(attempts) > 2
    assert [(s, r["weights"]) for s, r in found.items()] == [
        (s, r["weights"]) for s, r in expected.items()
    ]
    assert {attempt["resume"] for attempt in attempts[1:]} == {"same"}
    assert "respot: warning" not in own.said


@pytest.mark.parametrize(
    ("strategy", "prepared", "counts"),
    [
        pytest.param("fsdp2", "no", (4, 2, 1), marks=OF_CI),
        pytest.param("fsdp2", "no", (4, 8, 2), marks=pytest.mark.thorough),
        pytest.param("ddp", "no", (4, 2, 4), marks=pytest.mark.thorough),
        pytest.param("ddp", "accelerate", (4, 2, 4), marks=pytest.mark.thorough),
        pytest.param("ddp", "fabric", (2, 4, 2), marks=pytest.mark.thorough),
    ],
)
def test_another_number_of_ranks_has_each_sample_once(
    box, script, device, strategy, prepared, counts
):
    if device != "cpu":
        pytest.skip("NCCL takes one rank on each GPU")
    options = plain("loop") | {"strategy": strategy, "prepared": prepared, "rows": 48, "epochs": 2}
    said = ""
    for ranks, notice in zip(counts, ("0.0", "0.2", ""), strict=True):
        own = script("loop", options | {"ranks": ranks})
        assert own.attempt(notices=notice) == (75 if notice else 0)
        said += own.said

    rows = Counter(re.findall(r"\d/-?\d\.\d{6}", said))
    assert (len(rows), set(rows.values())) == (96, {1})
    wholes = re.findall(r"whole (\w+)", said)
    assert wholes[1::2][:2] == wholes[2::2] and len(set(wholes)) == 4
    assert [[one["what"] for one in a["differences"]] for a in box.attempts()[1:]] == [
        ["number of ranks"]
    ] * 2


@OF_CI
def test_a_task_that_continues_has_more_epochs_at_its_own_rate(box, script):
    options = plain("loop")
    straight = script("loop", options | {"rate": 0.01}).alone()
    script("loop", options | {"epochs": 1}).attempt(key="source")
    (own := script("loop", options | {"rate": 0.01})).trail()

    assert own.attempt("--checkpoint-from=source") == 0
    found = own.trail()
    assert list(found) == list(straight)[3:]
    assert [row["groups"] for row in found.values()] == [straight[s]["groups"] for s in found]


@pytest.mark.gpu
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("loop", {"scaler": True, "accumulation": 2}),
        ("loop", {"strategy": "fsdp2", "ranks": 2}),
        ("huggingface", {"bf16": True}),
        ("lightning", {"precision": "bf16-mixed"}),
    ],
)
def test_mixed_precision_and_shards_resume_exactly(box, script, name, options):
    expected = (own := script(name, plain(name) | options)).alone()
    for notice in list(expected)[2::3][:2]:
        assert own.attempt("--every=0.001", notices=notice) == 75
    assert own.attempt() == 0

    assert own.trail()["end"]["weights"] == expected["end"]["weights"]
    assert {attempt["resume"] for attempt in box.attempts()[1:]} == {"same"}
