"""An edit need not run finished work again."""

import json
import re
import shlex

import pytest

NOTE = 'echo "${RESPOT_KEY%%-*}" >> "$PROBE/ran"'
PIPELINE = """
    name: p
    vars: {sets: [a, b]}
    tasks:
      clean:
        matrix: {set: "{{ sets }}"}
        run: NOTE; sh clean.sh > {{ output }}/text
      train:
        needs: clean
        run: NOTE; cat {{ inputs.clean }}/*/text > {{ output }}/model
""".replace("NOTE", NOTE)


def ran(box):
    names = sorted(box.lines("ran"))
    (box.probe / "ran").write_text("")
    return names


@pytest.fixture
def first(box):
    """The keys of a pipeline that has finished. Its script has since gained a comment."""
    box.write("clean.sh", "echo text")
    box.pipeline(PIPELINE)
    box.respot("run")
    keys = box.keys()
    box.write("clean.sh", "# A comment.\necho text")
    assert ran(box) == ["clean", "clean", "train"]
    return keys


def test_a_reuse_keeps_the_keys_of_what_depends_on_it_until_the_task_changes_again(box, first):
    assert "it reuses" in box.respot("run", "--reuse", "clean").stdout
    assert "clean.sh" not in box.respot("run").stdout
    assert (ran(box), box.keys()) == ([], first)
    status = box.status()
    assert {label: task["key"] for label, task in status.items()} == first
    assert [bool(task["reused_for"]) for task in status.values()] == [True, True, False]
    runs = json.loads(box.respot("runs", "--json").stdout)["runs"]
    assert {r["key"]: r["reused_by"] for r in runs}[first["clean[set=a]"]] == ["clean[set=a]"]

    box.respot("run", "--set", "sets=[a, b, c]")
    assert ran(box) == ["clean", "train"]
    box.write("clean.sh", "echo other")
    box.respot("run")
    assert ran(box) == ["clean", "clean", "train"]


@pytest.mark.e2e
def test_work_that_runs_again_is_named_with_its_cause_and_the_reuse_that_would_keep_it(box, first):
    said = box.respot("run").stdout

    assert re.search(r"This runs 3 finished tasks again. That work took 0.0 hours \(", said)
    assert re.search(r"(?m)^  clean\[set=a\], clean\[set=b\]: .*clean.sh", said)
    assert said.index("To keep it, give --reuse clean\n") < said.index(": running")
    assert "finished task" not in box.respot("run").stdout
    assert "finished task" not in box.respot("run", "--if-exists=override").stdout


@pytest.mark.e2e
def test_each_kind_of_change_is_named_as_what_it_is(box, first):
    box.write("clean.sh", "echo text")
    box.pipeline(PIPELINE + "        shared: true\n        image: other\n")
    said = box.respot("run", "--set=sets=[b, c]").stdout

    causes = "it is now shared; its image changed from none to other; "
    assert f"  train: {causes}it now needs clean[set=c]; it no longer needs clean[set=a]\n" in said


@pytest.mark.e2e
def test_the_advice_still_holds_after_a_run_that_was_begun(box, first):
    box.respot("run", "--only", "clean[set=a]")
    box.write(
        "respot.yaml", PIPELINE.replace("    tasks:", "    defaults: {secrets: S}\n    tasks:")
    )
    failing = box.respot("run", "--only=clean[set=b]", code=None, env={"S": "x", "PROBE": "/none"})
    assert failing.returncode == 1
    box.pipeline(PIPELINE)
    ran(box)
    said = box.respot("run", code=1, env={"PROBE": "/none"}).stdout

    box.respot("run", *shlex.split(re.search("To keep it, give (.*)", said)[1]))
    assert (ran(box), box.keys()) == ([], first)


@pytest.mark.e2e
def test_a_stated_key_is_reused_and_an_override_ends_a_reuse(box, first):
    key = first["clean[set=a]"]
    box.respot("run", "--reuse", f"clean[set=a]={key[:-3]}")
    assert (ran(box), box.keys()["clean[set=a]"]) == (["clean", "train"], key)

    box.respot("run", "--only=clean[set=a]", "--if-exists=override")
    assert ran(box) == ["clean"]
    assert box.keys()["clean[set=a]"] != key
    assert box.status("--key", key)["clean[set=a]"]["state"] == "done"


@pytest.mark.e2e
def test_the_file_can_state_it_and_gc_spares_what_is_reused(box, first):
    stated = "set: a}\n        reuse: " + first["clean[set=a]"]
    box.pipeline(PIPELINE.replace('set: "{{ sets }}"}', stated))
    box.respot("run")
    assert ran(box) == ["train"]

    said = box.respot("gc", "--key", first["clean[set=a]"], "--dry-run", code=None)
    assert "reuses it" in said.stdout + said.stderr


@pytest.mark.e2e
def test_a_reuse_ends_when_the_data_changes(box):
    box.write("corpus.txt", "1")
    text = f"name: p\ntasks:\n  t:\n    data: {{d: corpus.txt}}\n    run: {NOTE}"
    box.pipeline(text)
    box.respot("run")
    box.pipeline(f"{text}; true")
    box.respot("run", "--reuse=t")
    assert ran(box) == ["t"]

    box.write("corpus.txt", "2")
    box.respot("run")
    assert ran(box) == ["t"]


def test_what_has_not_finished_cannot_be_reused(box):
    box.pipeline(
        "name: p\ntasks: {t: {run: 'false', retries: 0}, m: {run: x, matrix: {n: [1, 2]}}}"
    )
    box.respot("run", "--only=t", code=1)
    key = box.keys()["t"]
    box.write("respot.yaml", (box.dir / "respot.yaml").read_text().replace("false", "true"))

    for flag, code, problem in [
        ("t", 2, "no earlier key has finished"),
        (f"t={key}", 1, "it has not finished"),
        (f"m={key}", 2, "Name one instance"),
        ("tt", 2, 'Did you mean "t"'),
    ]:
        assert problem in box.respot("run", "--reuse", flag, code=code).stderr
