"""`--continue`, `if_exists`, and inputs that were replaced."""

import pytest

from tests.orchestrators.local.test_run import RAN, plan, ran

PIPELINE = f"""
name: p
vars: {{steps: 20, policy: resume}}
tasks:
  prepare:
    run: {RAN}
  train:
    needs: [prepare]
    if_exists: "{{{{ policy }}}}"
    checkpoint: {{keep: 1}}
    run: |
      {RAN}; echo "$PWD $WANDB_RUN_ID" >> "$PROBE/where"
      python trainer.py --steps {{{{ steps }}}}
"""


@pytest.fixture
def trained(box):
    box.add("trainer.py")
    box.pipeline(PIPELINE)
    box.respot("run")
    ran(box)


def weights(box, folder, *flags):
    box.respot("get", "train", "--to", box.top / folder, *flags)
    return (box.top / folder / "weights.txt").read_text()


@pytest.mark.e2e
def test_continue_trains_for_longer_in_the_same_run_as_if_from_the_start(box, trained):
    old_key, longer = box.keys()["train"], ("--set", "steps=40")
    output = box.respot("run", "--continue", "train", *longer).stdout

    assert plan(output)["train"] == f"resumed from step 20 of {old_key}"
    assert len(box.lines("steps")) == 40
    assert len(set(box.lines("where"))) == 1
    assert plan(box.respot("run", "--continue", "train", *longer).stdout)["train"] == "cached"

    undisturbed = ("--store", "../undisturbed", *longer)
    box.respot("run", *undisturbed)
    assert weights(box, "a", *longer) == weights(box, "b", *undisturbed)
    assert box.curve("train", *longer) == box.curve("train", *undisturbed)


@pytest.mark.e2e
def test_what_was_lent_survives_the_old_keys_override_and_gc(box, trained):
    old_key = box.keys()["train"]
    box.write(
        "trainer.py", "import os, respot; print('from', respot.current().resume_from); exit(1)"
    )
    box.respot("run", "--continue", "train", code=1)
    box.add("trainer.py")
    box.respot("run", "--only", "train", "--if-exists", "override")
    box.respot("checkpoints", "gc", "--key", old_key)
    box.write(
        "trainer.py", "import os, respot; print('from', respot.current().resume_from); exit(1)"
    )

    assert "/step-20" in box.respot("run", code=1).stdout


def test_continue_is_refused_without_a_checkpoint_or_beside_a_live_attempt(box, trained):
    box.pipeline(PIPELINE.replace("prepare", "fetch"))
    assert (
        "no earlier key has a checkpoint" in box.respot("run", "--continue", "fetch", code=2).stderr
    )

    box.pipeline(PIPELINE.replace("--steps", "--hold-at 3 --steps"))
    live = box.start("run")
    live.expect("holding")
    refusal = box.respot("run", "--continue", "train", "--set", "steps=30", code=1)
    live.process.terminate()
    live.wait()
    assert "is still running" in refusal.stderr


@pytest.mark.parametrize(
    "flags", [["--set", "policy=override"], ["--only", "train", "--if-exists", "override"]]
)
@pytest.mark.e2e
def test_override_starts_from_nothing_under_a_new_run_id_and_deletes_nothing(box, trained, flags):
    stored = set((box.dir / ".respot/store/tasks").rglob("*"))
    output = box.respot("run", *flags).stdout

    assert plan(output) == {"prepare": "cached", "train": "new if_exists is override"}
    assert len(box.lines("steps")) == 40
    assert len({line.split()[-1] for line in box.lines("where")}) == 2
    assert stored <= set((box.dir / ".respot/store/tasks").rglob("*"))


def test_override_is_applied_once_and_not_to_a_live_submission(box):
    box.add("trainer.py")
    box.pipeline(PIPELINE.replace("--steps", "--hold-at 3 --steps"))
    first = box.start("run", "--if-exists", "override")
    first.expect("holding")
    second = box.start("run", "--if-exists", "override")
    second.expect("train: attached")
    box.entrypoint("train").terminate()

    assert (first.wait(), second.wait()) == (0, 0)
    assert len(box.lines("steps")) == 20
    assert ran(box) == ["prepare", "train", "train"]


def test_fail_refuses_a_task_that_has_run(box, trained):
    assert "train has run before" in box.respot("run", "--set", "policy=fail", code=1).stderr
    assert ran(box) == []
    box.respot("run", "--set", "policy=fail", "--set", "steps=1")


def test_data_from_a_bucket_is_fetched_and_its_replacement_is_never_cached(box, bucket):
    objects = bucket.objects
    for path in ("corpus/en/a b.txt", "corpus/empty", "corpus2/other.txt", "vocab.txt"):
        objects.write(path, b"" if "empty" in path else b"one\n")
    box.pipeline(f"""
        name: p
        tasks:
          read:
            data: {{corpus: "{bucket.url}/corpus/", vocab: "{bucket.url}/vocab.txt"}}
            run: |
              cd {{{{ inputs.corpus }}}}
              echo $(find . -type f | sort) $(cat en/* {{{{ inputs.vocab }}}}) >> "$PROBE/saw"
    """)
    box.respot("run")
    assert box.status("--store", ".respot/store")["read"]["state"] == "done"

    objects.write("corpus/en/a b.txt", b"two\n")
    assert box.status("--store", ".respot/store")["read"]["state"] == "new"
    assert "are not the ones that it read" in box.respot("run").stdout
    assert box.lines("saw") == [f"./empty ./en/a b.txt {word} one" for word in ("one", "two")]

    objects.delete(["vocab.txt"])
    assert "there is no data at" in box.respot("run", code=1).stdout
