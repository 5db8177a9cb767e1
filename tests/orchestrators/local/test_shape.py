"""Optional needs, limits, GPUs, `retry_on` and shared tasks, on this machine."""

import itertools

import pytest

from tests.sandbox import until

HOLD = (
    'echo "$CUDA_VISIBLE_DEVICES" >> "$PROBE/held"; until test -e "$PROBE/go"; do sleep .02; done'
)


def most_at_once(output, name=""):
    steps = (
        line.endswith(": running") - line.endswith(": done")
        for line in output.splitlines()
        if line.startswith(name)
    )
    return max(itertools.accumulate(steps))


def test_an_optional_need_gives_the_instances_that_succeeded_and_the_run_still_fails(box):
    box.pipeline("""
        name: p
        defaults: {retries: 0}
        tasks:
          train:
            matrix: {lr: [1, 2, "it's 3"]}
            run: test {{ lr }} != 2 -o -e "$PROBE/mended"; touch {{ output }}/model
          pick:
            needs: {train: {optional: true}}
            run: for one in {{ inputs.train | each }}; do ls "$one/model"; done >> "$PROBE/picked"
          tidy:
            needs: {"train[lr=2]": {optional: true}}
            run: [sh, -c, 'echo $# >> "$PROBE/tidied"', sh, "{{ inputs.train | each }}"]
    """)
    said = box.respot("run", code=1).stdout

    assert "4 done, 1 failed" in said
    assert "it goes on without train/lr=2" in box.respot("logs", "pick").stdout
    assert [line.split("/")[-2] for line in box.lines("picked")] == ["lr=1", "lr=it%27s%203"]
    assert box.status()["pick"]["state"] == "done"
    box.respot("run", code=1)
    assert box.lines("tidied") == ["0"]
    (box.probe / "mended").touch()
    box.respot("run")
    assert (len(box.lines("picked")), box.lines("tidied")) == (5, ["0", "1"])


@pytest.mark.e2e
def test_max_parallel_limits_a_tasks_instances_and_the_whole_pipeline(box):
    box.pipeline("""
        name: p
        max_parallel: 2
        defaults: {run: "true", matrix: {n: [1, 2, 3]}}
        tasks: {one: {max_parallel: 1}, free: }
    """)
    said = box.respot("run", "--jobs=6").stdout

    assert (most_at_once(said, "one"), most_at_once(said)) == (1, 2)


def test_each_task_gets_gpus_of_its_own(box):
    box.pipeline(f"""
        name: p
        tasks:
          t: {{matrix: {{n: [2, 1, 3]}}, resources: {{gpu: "{{{{ n }}}}"}}, run: '{HOLD}'}}
    """)
    run = box.start("run", env={"CUDA_VISIBLE_DEVICES": "4,5,7"})
    until(lambda: len(box.lines("held")) == 2, "two tasks")
    (box.probe / "go").touch()

    assert run.wait() == 0
    assert [*sorted(box.lines("held")[:2]), box.lines("held")[2]] == ["4,5", "7", "4,5,7"]
    assert most_at_once(run.output) == 2


@pytest.mark.e2e
def test_retry_on_retries_only_its_codes_and_an_interruption_stays_free(box):
    box.add("stepper.py")
    box.pipeline("""
        name: p
        defaults: {retry_on: [17, 128], retries: 1}
        tasks:
          t: {matrix: {code: [17, 3]}, run: "exit {{ code }}"}
          never: {run: exit 17, retry_on: []}
          idle: {run: python stepper.py}
    """)
    run = box.start("run", "--jobs=4")
    run.expect("idle at step 1")
    box.entrypoint("idle").terminate()
    run.expect("idle at step 2")
    (box.probe / "go").touch()

    assert run.wait() == 1
    assert [len(task["attempts"]) for task in box.status().values()] == [2, 1, 1, 2]
    assert "retry_on does not list 3" in run.output


@pytest.mark.e2e
def test_two_pipelines_at_once_run_a_shared_task_once(box):
    box.env["CUDA_VISIBLE_DEVICES"] = "x"
    for name in "ab":
        tasks = f"build: {{shared: true, run: '{HOLD}'}}, use: {{needs: build, run: 'true'}}"
        box.write(f"{name}/respot.yaml", f"name: {name}\nstore: ../store\ntasks: {{{tasks}}}")
    runs = [box.start("run", f"{name}/respot.yaml") for name in "ab"]
    for run in runs:
        run.expect("build: ")
    (box.probe / "go").touch()

    assert [run.wait() for run in runs] == [0, 0]
    assert len(box.lines("held")) == 1
    assert all("use: done" in run.output for run in runs)
