"""Seeded property tests of quoting, names, keys, flags and the log readers."""

import json
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from respot.base.secrets import Masker
from respot.journal.printed_metrics import LineReader, parse_metrics
from respot.orchestrators.taskcluster.ids import task_id
from respot.pipeline.keys import Recipe
from respot.pipeline.matrix import folder_name
from respot.rendering.templates import quote
from respot.settings.exec import ExecSettings
from respot.settings.fields import shape_of
from respot.settings.flags import flags_of, from_values
from tests.settings.parsing import settings_from
from tests.shell.test_quoting import interpolate

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
SPECIAL = st.sampled_from("'\"\\$`(){}[]<>|&;*?!#~= \t\n\r%\x7f\x85\u2028\ufeff")
text = st.text(SPECIAL | st.characters(exclude_categories=["Cs"], exclude_characters="\0"))
PLACES = [
    "printf %s @",
    'printf %s "@"',
    "printf %s '@'",
    'printf %s "$(printf %s. @)"',
    "cat <<END\n@\nEND",
]
FORMED = {
    "checkpoint_from": ["base-0123", "base@500"],  # flags whose values have a form of their own
    "transfer_rate": ["200MB/s", "1.5Gbit"],
    "cache": ["/a cache", "~/c"],
    "key": ["k", "a.b-c"],
    "nodes": [1, 2, 1024],
    "retry_on": [[17], [1, 255]],
    "code": ["0" * 32],
    "inputs": ["f" * 32],
    "checkpoint_format": ["auto", "marian", "marker:done"],
    "metric_formats": [["json"], ["marian", "at (?P<step>.+)"]],
    "cloud_endpoint": ["http://127.0.0.1:1"],
    "tensorboard_dir": ["/boards"],
    "mlflow_uri": ["http://127.0.0.1:1/a"],
    "notify": [["A"], ["A", "B_2"]],
    "notify_when": [["done"], ["failed", "stuck"]],
}


def recipe(label, command=("x",)):
    return Recipe("p", label, command, {}, None, {}, {})


def in_chunks(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


@seeded
@given(text, st.sampled_from(PLACES))
def test_a_value_reaches_a_real_shell_as_it_is(value, place):
    script = interpolate(place, value)
    ending = "." if "$(" in place else "\n" if "END" in place else ""

    assert subprocess.check_output(["sh", "-ec", script]) == (value + ending).encode()


@seeded
@given(text)
def test_quoted_text_reads_back_as_yaml_and_as_json(value):
    assert yaml.safe_load(f"a: {quote(value)}") == {"a": value}
    assert json.loads(quote(value)) == value


@seeded
@given(text, text)
def test_any_label_gives_its_own_key_which_is_a_valid_name_everywhere(one, other):
    key = recipe(one).key

    assert re.fullmatch(r"[a-z][a-z0-9-]{0,51}[a-z0-9]", key)
    assert re.fullmatch(
        r"[A-Za-f][\w-]{7}[Q-T][\w-][CGKOSWaeimquy26-][\w-]{10}[AQgw]", task_id(key)
    )
    assert (key == recipe(other).key) == (one == other)


@seeded
@given(
    st.lists(text, max_size=3), st.lists(text, max_size=3), st.dictionaries(text, text, max_size=3)
)
def test_a_key_tells_commands_apart_and_ignores_the_order_of_a_map(one, other, env):
    assert (recipe("t", one).key == recipe("t", other).key) == (one == other)
    assert (
        recipe("t")._replace(env=env).key
        == recipe("t")._replace(env=dict(reversed(env.items()))).key
    )


@seeded
@given(text, text)
def test_matrix_values_give_distinct_plain_folders(one, other):
    name = folder_name({"v": one})

    assert re.fullmatch(r"v=[\w.%+~-]{0,200}", name)
    assert (name == folder_name({"v": other})) == (one == other)


@seeded
@given(
    st.lists(
        st.tuples(st.integers(0, 10**9), st.floats(allow_nan=False), st.binary(max_size=40)),
        max_size=8,
    ),
    st.lists(st.integers(0), max_size=8),
)
def test_the_readers_find_each_row_among_noise_however_the_stream_is_cut(rows, cuts):
    forms = {
        "json": lambda step, loss: json.dumps({"step": step, "cost": loss}),
        "marian": lambda step, loss: (
            f"[2026-01-01 00:00:00] Ep. 1 : Up. {step} : Cost {loss!r} : x"
        ),
        r"at (?P<step>\d+): (?P<cost>\S+)": lambda step, loss: f"at {step}: {loss!r}",
    }
    for how, line in forms.items():
        stream = b"".join(
            noise + f"\n{line(step, loss)}\r\n".encode() for step, loss, noise in rows
        )
        reader = LineReader([parse_metrics(how)])
        found = [row for chunk in in_chunks(stream, cuts) for row in reader.feed(chunk)]

        assert [(step, metrics["cost"]) for step, metrics in found] == [row[:2] for row in rows]


@seeded
@given(st.binary(min_size=1), st.lists(st.binary(max_size=9), min_size=2), st.lists(st.integers(0)))
def test_a_secret_is_masked_however_the_stream_is_cut(secret, around, cuts):
    assume(b"*" not in secret)
    stream, masker = secret.join(around), Masker([secret])
    masked = b"".join(map(masker.feed, in_chunks(stream, cuts))) + masker.finish()

    assert masked == stream.replace(secret, b"***")


def values_of(flag):
    """Any that the flag takes. argparse drops a value that is just `--`."""
    word = text.filter(lambda value: value != "--")
    shape, arguments, _ = shape_of(flag.kind)
    if flag.name in FORMED:
        return st.sampled_from(FORMED[flag.name])
    if shape is Literal:
        return st.sampled_from(arguments)
    return {
        str: word,
        bool: st.booleans(),
        int: st.integers(1, 10**9 - 1),
        float: st.integers(1, 10**12).map(lambda milliseconds: milliseconds / 1000),
        Path: word.map(Path),
        Sequence: st.lists(word, min_size=1, max_size=3),
        Mapping: st.dictionaries(word.filter(lambda name: name and "=" not in name), word),
    }[shape]


@seeded
@given(
    st.fixed_dictionaries(
        {"store": st.sampled_from(["/a store", "s3://b/p"]), "command": st.lists(text, max_size=3)},
        optional={n: values_of(flag) for n, flag in flags_of(ExecSettings).items() if n != "store"},
    )
)
def test_from_arguments_reverses_to_arguments(values):
    made = from_values(ExecSettings, values)

    assert asdict(settings_from(made.to_arguments())) == asdict(made)
