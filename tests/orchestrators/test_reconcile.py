from dataclasses import replace

import pytest

from respot.journal.records import FileSet, State
from respot.orchestrators.reconcile import Journals, Phase, advance, held_back, with_dependants
from respot.planning.submitted import SubmittedTask
from respot.store.inputs.sources import current_fingerprint
from respot.store.opening import open_store

NEEDS = {"a": [], "b": ["a"], "other": [], "c": ["b", "other"]}
TASKS = [SubmittedTask(label, f"{label}-1", needs, [], 0, {}) for label, needs in NEEDS.items()]


@pytest.mark.parametrize(
    ("needs", "phase"),
    [
        ("", None),
        ("done cached", None),
        ("done running", Phase.WAITING),
        ("attached", Phase.WAITING),
        ("running failed", Phase.SKIPPED),
        ("stopped", Phase.SKIPPED),
        ("done skipped", Phase.SKIPPED),
    ],
)
def test_a_task_starts_when_its_needs_have_finished_and_never_if_one_is_lost(needs, phase):
    assert held_back(needs.split(), {each.value: each for each in Phase}) is phase


def test_a_round_visits_what_may_start_and_looks_again_at_what_was_lost():
    phases, visited, now = {}, [], {"a": Phase.FAILED, "other": Phase.DONE}

    def visit(task):
        visited.append(task.label)
        return now.get(task.label, Phase.RUNNING)

    assert not advance(TASKS, phases, visit)
    assert (phases["b"], phases["c"]) == (Phase.SKIPPED, Phase.SKIPPED)
    now["a"] = Phase.DONE
    assert advance(TASKS, phases, visit)
    assert (phases["b"], phases["c"]) == (Phase.RUNNING, Phase.WAITING)
    assert visited == ["a", "other", "a", "b"]


@pytest.mark.parametrize(("labels", "found"), [("a", "a b c"), ("other", "other c"), ("gone", "")])
def test_dependants_are_found_at_any_distance(labels, found):
    assert [task.label for task in with_dependants(TASKS, labels.split())] == found.split()


def test_a_task_is_done_only_with_the_inputs_that_it_would_read_now(tmp_path):
    store = open_store(str(tmp_path))
    output, inputs = (
        FileSet("output", "sum", "content", 1),
        current_fingerprint(store, [], None, None),
    )
    done, new = State("a-1", inputs=inputs, output=output), State("a-1")
    states = [done, replace(done, inputs="other"), replace(done, cancelled=True), new]
    states += [replace(new, failed=True), replace(new, failed=True, cancelled=True)]

    phases = [Journals(store).ended(TASKS[0], state) for state in states]
    assert phases == [Phase.DONE, None, Phase.DONE, None, Phase.FAILED, Phase.STOPPED]
