"""`when`, needs of one instance, anchors, and what counts in a key."""

import pytest

from respot.base.errors import UsageError
from tests.pipeline.test_graph import command


def needs(graph, label):
    return [need.label for need in graph.tasks[label].needs]


def keys(graph):
    return {label: task.key for label, task in graph.tasks.items()}


@pytest.mark.parametrize(
    ("setting", "on", "off"),
    [
        ('when: "{{ extra }}"', "true", "false"),
        ('when: "{{ extra }}"', "yes", "No"),
        ('when: "{{ extra > 1 }}"', "2", "1"),
        ('matrix: {n: "{{ range(extra) | list }}"}', "1", "0"),
    ],
)
def test_a_dropped_task_is_no_need_and_no_input(load, setting, on, off):
    text = f"""
        name: p
        tasks:
          corpus: {{run: fetch}}
          more: {{{setting}, needs: corpus, run: translate}}
          train:
            needs: [corpus, more]
            run: fit {{% if inputs.more is defined %}}--more{{% endif %}}
    """
    whole, short = load(text, extra=on), load(extra=off)

    assert (len(whole.tasks), command(whole, "train")) == (3, "fit --more")
    assert (list(short.tasks), command(short, "train")) == (["corpus", "train"], "fit ")
    assert needs(short, "train") == ["corpus"]
    assert keys(short)["corpus"] == keys(whole)["corpus"]


def test_a_dropped_input_that_is_used_is_an_error_and_a_dropped_task_is_not_rendered(load):
    text = """
        name: p
        tasks:
          more: {when: false, run: "translate {{ unknown }}", needs: [gone]}
          train: {needs: more, run: "fit {{ inputs.more }}"}
    """
    with pytest.raises(UsageError, match=r"respot.yaml:4.*more"):
        load(text)
    assert list(load(text.replace("{{ inputs.more }}", "")).tasks) == ["train"]


def test_when_drops_single_instances_and_those_paired_with_them_lose_the_need(load):
    graph = load("""
        name: p
        tasks:
          clean: {matrix: {set: [a, b]}, when: "{{ set != 'b' }}", run: clean}
          count: {matrix: {set: [a, b]}, needs: clean, run: "wc {{ inputs | list | each }}"}
          merge: {needs: clean, run: "cat {{ inputs.clean | each }}"}
    """)

    assert [command(graph, f"count[set={name}]") for name in "ab"] == ["wc clean", "wc "]
    assert command(graph, "merge") == "cat /w/inputs/clean/set=a"


def test_a_need_names_one_instance_in_a_list_or_a_map_and_may_be_a_template(load):
    graph = load("""
        name: p
        vars: {best: 3e-5}
        tasks:
          train: {matrix: {lr: [1e-3, 3e-5], seed: [1, 2]}, run: fit}
          one: {needs: ["train[lr={{ best }},seed=2]"], run: "use {{ inputs.train }}"}
          some: {needs: {"train[lr={{ best }}]": "*.npz"}, run: "use {{ inputs.train | each }}"}
          paired: {matrix: {seed: [1]}, needs: "train[lr=1e-3]", run: "use {{ inputs.train }}"}
          two:
            needs: ["train[lr=1e-3,seed=1]", "train[lr=3e-5,seed=2]"]
            run: diff {{ inputs["train[lr=3e-5,seed=2]"] }}
          each:
            matrix: {model: [one, some]}
            needs: {"{{ model }}": score}
            run: cat {{ inputs[model] }}
    """)

    assert needs(graph, "one") == ["train[lr=3e-5,seed=2]"]
    assert command(graph, "one") == "use /w/inputs/train"
    assert command(graph, "some") == "use /w/inputs/train/seed=1 /w/inputs/train/seed=2"
    assert needs(graph, "paired[seed=1]") == ["train[lr=1e-3,seed=1]"]
    assert command(graph, "two") == "diff /w/inputs/train/lr=3e-5,seed=2"
    assert needs(graph, "each[model=some]") == ["some"]


def test_x_names_hold_anchors_and_vars_reach_a_name_with_a_hyphen(box, load):
    box.write("en-de.yaml", "split-chunks: 2\n")
    graph = load("""
        name: p
        x-big: &big {resources: {gpu: 4}, run: "{{ never rendered"}
        vars_from: "{{ pair }}.yaml"
        vars: {pair: en-de, chunks: "{{ range(vars['split-chunks']) | list }}"}
        tasks:
          translate: {<<: *big, matrix: {chunk: "{{ chunks }}"}, run: translate}
    """)

    assert [task.settings.resources.gpu for task in graph.tasks.values()] == [4, 4]
    assert len(load(**{"split-chunks": "3"}).tasks) == 3


def test_only_what_changes_a_result_changes_a_key(load):
    def of(name="p", build="", train="", need="[build]"):
        return keys(
            load(f"""
                name: {name}
                max_parallel: {len(name)}
                tasks:
                  build: {{run: make, {build}}}
                  train: {{needs: {need}, run: "fit {{{{ inputs.build | each }}}}", {train}}}
            """)
        )

    assert of(train="when: true, retry_on: 17, max_parallel: 2") == of()
    assert of(need="{build: {optional: true}}") == of()
    assert of(build="image: a") != of(build="image: b")
    assert of(build="image: b, image_version: a") == of(build="image: a")
    assert of(build="image: a, image_version: 2") != of(build="image: a")
    ours, theirs = (of(name, "shared: true") for name in ("p", "other"))
    assert (ours["build"], ours["train"] != theirs["train"]) == (theirs["build"], True)


def test_a_template_may_leave_some_instances_with_no_reuse(load):
    task = "{matrix: {s: [1, 2]}, run: fit, reuse: \"{{ old[s] | default('') }}\"}"
    graph = load(f"name: p\nvars: {{old: {{1: a-1}}}}\ntasks: {{a: {task}}}")

    assert [task.settings.reuse for task in graph.tasks.values()] == ["a-1", None]


def test_a_shared_task_on_other_data_is_another_task(box, load):
    def key(data):
        box.write(data, "text")
        task = f"{{shared: true, data: {{d: {data}}}, run: 'wc {{{{ inputs.d }}}}'}}"
        return load(f"name: p\ntasks: {{count: {task}}}").tasks["count"].key

    assert key("en/text") != key("de/text")


def test_a_shared_task_that_needs_an_unshared_one_gets_a_warning(load):
    graph = load("name: p\ntasks: {a: {run: x}, b: {run: x, needs: a, shared: true}}")

    assert "it needs a, which is not" in graph.warnings[0]
