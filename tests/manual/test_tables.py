"""The manual's tables of settings, flags and messages agree with the source."""

import ast
import json
import re

import pytest

from respot.base.units import parse_duration
from respot.cli.main import whole_parser
from respot.settings.exec import ExecSettings
from respot.settings.flags import flags_of
from respot.settings.json_schema import pipeline_schema
from tests.manual.pages import DOCS, PAGES, blocks, quoted, tables
from tests.sandbox import ROOT

# For each page, the block that each of its tables describes, and the settings that it leaves out.
# None is for a table that picks a few.
SETTINGS = {
    "pipeline": [("", ()), ("task", ())],
    "trainers": [("task.checkpoint", ["from"])],
    "history": [("task.checkpoint.keep", ())],
    "teams": [("notify", ())],
    "exec": [("task", None)],
    "tracking": [("tracking.wandb", ()), ("tracking", None)],
    **{name: [(name, ())] for name in ("slurm", "kubernetes", "skypilot", "taskcluster")},
}
SCHEMA = pipeline_schema()


def inside(node):
    return next(one["properties"] for one in [node, *node.get("anyOf", ())] if "properties" in one)


def declared(path):
    node = SCHEMA
    for name in filter(None, path.split(".")):
        node = SCHEMA["definitions"]["task"] if name == "task" else inside(node)[name]
    return node


def command_flags(parser=None, command=""):
    """Each command's arguments, by the words that run it."""
    for action in (parser or whole_parser())._actions:
        if isinstance(action.choices, dict):
            for name, inner in action.choices.items():
                yield f"{command} {name}".strip(), inner._actions
                yield from command_flags(inner, name)


@pytest.mark.parametrize("page", sorted(DOCS.rglob("*.md")), ids=lambda page: page.name)
def test_a_table_of_settings_has_those_of_its_block_with_their_defaults_and_flags(page):
    flags = {flag.word: flag for flag in flags_of(ExecSettings).values()}
    found = list(tables(page, "setting"))
    for rows, (block, elsewhere) in zip(found, SETTINGS.get(page.stem, ()), strict=True):
        listed = [(name, row) for row in rows for name in quoted(row["setting"])]
        if elsewhere is not None:
            assert {*dict(listed), *elsewhere} == set(inside(declared(block)))
        for name, row in listed:
            path = f"{block}.{name}"
            default, stated = declared(path).get("default"), row.get("default", "").strip("`")
            if "default" in row and default not in (None, False):
                is_time = re.fullmatch(r"\d+[smh]", stated)
                assert (parse_duration(stated) if is_time else stated) in (
                    default,
                    str(default),
                    "placeholders",
                ), path
            for word in quoted(row.get("flag of `exec`", row.get("flag", ""))):
                own = flags[word].declared.key or f"tracking.{flags[word].name.replace('_', '.')}"
                assert f"{own}.".startswith(f"{path.removeprefix('task.')}."), path


def test_every_setting_is_in_it():
    names = re.findall(r'"(\w+)": \{"(?:description|type|anyOf)', json.dumps(SCHEMA))
    manual = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`|\w+:", manual))))

    assert len(names) > 60
    assert set(names) - named == {"additionalProperties", "items"}


def test_the_table_of_commands_has_each_with_only_its_own_flags():
    [rows] = tables(DOCS / "commands.md", "command")
    listed = {re.match(r"`([a-z]+( [a-z]+)?)", row["command"])[1]: row for row in rows}
    commands = dict(command_flags())

    assert {*listed, "checkpoints"} == set(commands)
    for command, row in listed.items():
        own = {word for action in commands[command] for word in action.option_strings}
        assert set(re.findall(r"[` ](--[a-z-]+)", " ".join(row.values()))) <= own, command


def test_every_flag_has_help_and_each_one_that_it_shows_with_a_command_exists():
    commands = dict(command_flags())
    for command, actions in commands.items():
        assert all(action.help or isinstance(action.choices, dict) for action in actions), command

    shown = 0
    for page in PAGES:
        scripts = (text for kind in ("sh", "bash", "console") for text in blocks(page, kind))
        for text in (*quoted(re.sub(r"(?s)```.*?```", "", page.read_text())), *scripts):
            uses = r"\brespot (checkpoints [a-z]+|[a-z]+)( [^;|#\n]*)"
            for command, rest in re.findall(uses, text.replace("\\\n", "")):
                words = set(re.findall(r" (--?[a-z][a-z-]*)", rest.partition(" -- ")[0]))
                own = {word for one in commands.get(command, ()) for word in one.option_strings}
                assert words <= own, f"{page.name}: respot {command}{rest}"
                shown += len(words)
    assert shown > 50


def test_each_message_in_troubleshooting_is_one_that_respot_prints():
    def texts(file):
        for node in ast.walk(ast.parse(file.read_text())):
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            if isinstance(node, ast.JoinedStr | ast.Constant):
                yield "".join(str(p.value) if isinstance(p, ast.Constant) else "…" for p in parts)

    source = "\n".join(text for file in ROOT.glob("taskgraph/**/*.py") for text in texts(file))
    page = DOCS / "troubleshooting.md"
    messages = [
        row[header].strip("`")
        for header in ("message", "`status` says")
        for rows in tables(page, header)
        for row in rows
    ]

    assert len(messages) > 20
    assert [message for message in messages if message not in source] == []
