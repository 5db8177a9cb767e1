import json

import pytest


def command(graph, label):
    return graph.tasks[label].invocation("/w").command[-1]


def test_instances_pair_up_on_shared_names_and_fan_in_on_the_rest(load):
    graph = load("""
        name: p
        tasks:
          pick: {needs: [score], run: "pick {{ inputs.score | each }}"}
          score: {needs: [train], matrix: {lr: [2, 1]}, run: "score {{ inputs.train | each }}"}
          train: {needs: [data], matrix: {lr: [1, 2], seed: [9, 8]}, run: "fit {{ inputs.data }}"}
          data: {run: fetch}
    """)

    assert command(graph, "train[lr=1,seed=8]") == "fit /w/inputs/data"
    assert [need.label for need in graph.tasks["score[lr=2]"].needs] == [
        "train[lr=2,seed=9]",
        "train[lr=2,seed=8]",
    ]
    assert command(graph, "score[lr=2]") == "score /w/inputs/train/seed=9 /w/inputs/train/seed=8"
    assert command(graph, "pick") == "pick /w/inputs/score/lr=2 /w/inputs/score/lr=1"


def test_includes_and_defaults_merge_beneath_what_is_written(box, load):
    box.write(
        "base.yaml",
        """
        name: base
        kubernetes: {namespace: everyone, secret: keys}
        defaults: {retries: 7, env: {A: base, B: base}, resources: {cpu: 2}}
        """,
    )
    graph = load("""
        name: mine
        include: base.yaml
        defaults: {env: {B: mine}}
        tasks:
          a: &a {run: x, env: {C: own}, resources: {memory: 1 GiB}, timeout: 1h30m}
          b: {<<: *a, retries: 0, kubernetes: {namespace: other}}
    """)

    a, b = graph.tasks["a"].settings, graph.tasks["b"].settings
    assert graph.name == "mine"
    assert graph.tasks["a"].recipe.env == {"A": "base", "B": "mine", "C": "own"}
    assert (a.retries, b.retries, b.timeout) == (7, 0, 5400)
    assert (b.resources.cpu, b.resources.memory) == ("2", "1Gi")
    assert (b.kubernetes.namespace, b.kubernetes.secret) == ("other", "keys")


def test_variables_come_from_a_file_the_pipeline_and_the_command_line(box, load):
    box.write("config.yml", "sets: [{name: wmt, url: 'a/{{ b }}'}]\nmodel: {width: 8, depth: 2}\n")
    load("""
        name: p
        vars_from: config.yml
        vars: {total: "{{ model.width * steps }}", steps: 10, seeds: [1]}
        tasks:
          t:
            matrix: {set: "{{ sets }}", seed: "{{ seeds }}"}
            run: x {{ set.url }} {{ total }} {{ model.depth }}
    """)
    graph = load(**{"steps": "5", "model.depth": "007", "seeds": "[2, 3]"})

    assert list(graph.tasks) == ["t[set=wmt,seed=2]", "t[set=wmt,seed=3]"]
    assert command(graph, "t[set=wmt,seed=2]") == "x 'a/{{ b }}' 40 007"


@pytest.mark.parametrize(
    ("template", "rendered"),
    [
        ("{{ lr }} {{ lr * 2 }} {{ n }} {{ n + 1 }}", "1e-3 0.002 100_000 100001"),
        ("{{ [lr, py, lang] | join(',') }} {{ 'v' ~ py }}", "1e-3,3.10,no v3.10"),
        ("{% if lang %}a{% endif %}{% if lang == 'no' and py == '3.10' %}b{% endif %}", "b"),
        ("{% if fp16 %}--fp16{% endif %} {{ fp16 }} {{ not fp16 }}", "--fp16 True false"),
        ("{{ flags }} {{ flags | raw }}", "'-a -b' -a -b"),
        ("{{ ['a b', 'c'] | each }}", "'a b' c"),
        ("{{ {'a': fp16, 'b': lang} | tojson }}", """'{"a": true, "b": "no"}'"""),
        ("{% macro m(v) %}-v {{ v }}{% endmacro %}{{ m(flags) }}", "-v '-a -b'"),
    ],
)
def test_values_compute_as_their_type_and_print_as_typed(load, template, rendered):
    graph = load(f"""
        name: p
        vars: {{lr: 1e-3, n: 100_000, py: 3.10, lang: no, fp16: True, flags: -a -b}}
        tasks:
          t: {{run: {json.dumps("x " + template)}}}
    """)

    assert command(graph, "t") == f"x {rendered}"


def test_only_takes_names_and_labels_and_only_a_star_is_a_wildcard(load):
    graph = load("""
        name: p
        tasks:
          data: {run: x}
          train: {needs: data, matrix: {lr: [1, 12]}, run: x}
          trainer: {run: x}
    """)

    def labels(*patterns):
        return [task.label for task in graph.select(patterns)]

    assert labels("train") == ["train[lr=1]", "train[lr=12]"]
    assert labels("train[lr=1]") == ["train[lr=1]"]
    assert labels("*=12]", "*er") == ["trainer", "train[lr=12]"]
    assert [t.label for t in graph.with_needs(graph.select(["*=1]"]))] == ["data", "train[lr=1]"]


def test_graph_has_three_formats(box):
    box.pipeline("""
        name: p
        tasks:
          a: {matrix: {v: ['"<b>']}, run: x}
          b: {needs: [a], run: x}
    """)
    a, b = json.loads(box.respot("graph", "--format", "json").stdout)["tasks"]

    assert b == {"label": "b", "key": b["key"], "needs": ['a[v="<b>]']}
    assert box.respot("graph").stdout == f'a[v="<b>]  {a["key"]}\n└─ b       {b["key"]}\n'
    assert box.respot("graph", "--format", "mermaid").stdout.splitlines() == [
        "flowchart LR",
        '  t0["a[v=#34;#60;b#62;]"]',
        '  t1["b"]',
        "  t0 --> t1",
    ]
