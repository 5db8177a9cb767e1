from dataclasses import replace

import pytest

from respot.journal import lines, rules
from respot.journal.records import (
    Checkpoint,
    Claimant,
    FileSet,
    Outcome,
    Record,
    Retention,
    State,
)
from respot.journal.retries import Ending, Policy
from respot.store.json_records import decode, encode

OUTPUT = FileSet("output", "sum", "content", 1)


def claim(state, inputs="same"):
    number = state.next_attempt
    claimant = Claimant("pod", "machine", number, 0)
    return rules.claim(
        state, claimant, after=0, label="l", inputs=inputs, code="", salt=f"salt{number}", now=0
    )


def save(state, step, content="a"):
    file_set = FileSet(f"{state.attempt.number}/{step}", "sum", content, 1)
    return rules.commit(
        state, Checkpoint("c", step, state.attempt.number, 0, file_set), Retention(2)
    )


def exit_codes(story, policy):
    """Each attempt is a word: a digit saves that step; F fails, I is interrupted, K is killed."""
    state, codes = State("key"), []
    for word in story.split():
        state = claim(state)
        for step in word[:-1]:
            state = save(state, int(step))
        if word[-1] != "K":
            outcome = {"F": Outcome.FAILED, "I": Outcome.INTERRUPTED, "S": Outcome.STALLED}[
                word[-1]
            ]
            state = rules.end(state, Ending(outcome, code=9), policy, None, 0)
            codes.append(state.attempt.end.exit_code)
    return codes


@pytest.mark.parametrize(
    ("story", "codes"),
    [
        ("F F F", [75, 75, 9]),
        ("F S S", [75, 75, 124]),
        ("F I K F K F", [75, 75, 75, 9]),  # Interruptions are free, and give nothing back.
        ("F F 1F F F", [75, 75, 75, 75, 9]),
        ("5F 4F 5F", [75, 75, 9]),  # A step that was reached before is no progress.
        ("I I I", [75, 75, 76]),
        ("K K I", [76]),
        ("I I 1I I I I", [75, 75, 75, 75, 75, 76]),
        ("I I F I", [75, 75, 75, 75]),
    ],
)
def test_exit_codes_follow_the_retry_rules(story, codes):
    assert exit_codes(story, Policy(retries=2, move_after=3)) == codes


def test_without_steps_progress_is_new_content():
    state = replace(save(claim(State("key")), None, "a"), failures=2)

    assert save(claim(state), None, "a").failures == 2
    assert save(claim(state), None, "b").failures == 0


def test_other_inputs_start_a_key_afresh_under_a_new_run_id():
    done = rules.end(save(claim(State("key")), 5), Ending(Outcome.DONE), Policy(), OUTPUT, 0)
    fresh = claim(done, inputs="other")

    assert claim(done) == done
    assert (fresh.output, fresh.checkpoints, fresh.attempt.number) == (None, (), 1)
    assert fresh.wandb_id != done.wandb_id


def test_going_back_brings_the_checkpoints_and_the_run_id_but_not_the_attempt_numbers():
    first = save(claim(State("key")), 5)
    back = claim(lines.go_back(claim(first, inputs="other"), first, 7))

    assert (back.checkpoints, back.wandb_id) == (first.checkpoints, first.wandb_id)
    assert (back.attempt.number, back.earlier_record) == (2, 7)


def in_series(state, series, step):
    files = FileSet(f"{series}/{step}", "sum", f"{series}{step}", 1)
    checkpoint = Checkpoint(f"{series}-{step}", step, state.attempt.number, 0, files, series=series)
    return rules.commit(replace(state, failures=2), checkpoint, Retention(3))


def test_steps_compare_only_within_a_series():
    second = claim(in_series(claim(State("key")), "one", 60))

    assert in_series(second, "one", 10).failures == 2
    assert in_series(second, "two", 10).failures == 0
    assert in_series(claim(in_series(second, "two", 10)), "two", 20).failures == 0


def test_more_files_for_the_same_save_push_no_checkpoint_out():
    state = save(claim(State("key")), 1)
    for number in range(3):
        files = FileSet(f"upload-{number}", "sum", str(number), 1)
        state = rules.commit(state, Checkpoint("c", 2, 0, 0, files, written=9.5), Retention(2))

    assert [c.files.path for c in state.checkpoints] == ["0/1", "upload-2"]


def test_a_rule_that_is_applied_twice_counts_once():
    claimed = claim(State("key"))
    again = rules.claim(
        claimed,
        claimed.attempt.claimant,
        after=0,
        label="l",
        inputs="same",
        code="",
        salt="x",
        now=1,
    )
    saved = save(claimed, 1)
    ended = rules.end(saved, Ending(Outcome.FAILED), Policy(1), None, 0)

    assert again == claimed
    assert save(saved, 1) == saved
    assert rules.end(ended, Ending(Outcome.FAILED), Policy(1), None, 1) == ended


def test_a_record_reads_back_and_does_not_grow_with_the_history():
    state, sizes = State("key"), []
    for step in range(100, 400):
        state = rules.end(save(claim(state), step), Ending(Outcome.INTERRUPTED), Policy(), None, 0)
        record = Record(1, "end", "nonce", 0, state)
        sizes.append(len(encode(record)))

    assert decode(Record, encode(record)) == record
    assert sizes[-1] == sizes[150]


def test_the_run_id_of_a_key_and_salt_never_changes():
    assert lines.run_id("train-0123456789abcdef", "00ff") == "4d1abc77fd27acbc"


def crashes_until_final(saves, ran, step=None):
    """Each attempt writes new bytes at each of `saves` seconds, and crashes after `ran`."""
    state = State("key")
    for crashes in range(1, 50):
        state = claim(state)
        for at in saves:
            files = FileSet(f"{crashes}/{at}", "sum", f"{crashes}/{at}", 1)
            number = step and crashes * 1000 + at
            checkpoint = Checkpoint("c", number, crashes, at, files, at, is_label=step == "label")
            state = rules.commit(state, checkpoint, Retention(2))
        if (state := rules.end(state, Ending(Outcome.FAILED), Policy(2), None, ran)).failed:
            return crashes
    return None


def test_new_bytes_alone_do_not_keep_a_crashing_trainer_going():
    assert crashes_until_final([3600], 3610) == 3
    assert crashes_until_final([10, 300], 310) == 11
    assert crashes_until_final([10], 11, step="label") == 11


def test_a_trainer_that_gets_somewhere_between_its_crashes_goes_on():
    assert crashes_until_final([600, 3600], 3610) is None
    assert crashes_until_final([10], 11, step="stated") is None


def test_running_time_adds_up_over_attempts_and_submissions():
    state = State("key")
    for number, (now, last_seen) in enumerate([(100, 0), (1000, 130), (2000, 1005)]):
        claimant = Claimant("pod", "machine", number, 0)
        given = {"after": 0, "label": "l", "inputs": "", "code": "", "salt": ""}
        state = rules.claim(state, claimant, now=now, last_seen=last_seen, **given)
        state = lines.resubmit(state, may_reset=False)

    assert state.spent == 35
