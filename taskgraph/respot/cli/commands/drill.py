"""`respot drill`."""

from __future__ import annotations

import json
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from respot.base.defaults import DEFAULT_GRACE
from respot.base.errors import UsageError, name_some
from respot.base.units import count_text, duration_text
from respot.cli import flags
from respot.cli.loading import load_graph, open_planner
from respot.cli.text import note, or_dash, table
from respot.drill.run import DrillResult, DrillVerdict, drill
from respot.drill.subject import Subject, of_command, of_task
from respot.drill.trial import failure, plan_interruptions
from respot.orchestrators.local.run import LocalRun, Progress
from respot.orchestrators.reconcile import Phase
from respot.settings import values
from respot.settings.exec import CHECKPOINTS, ExecSettings
from respot.settings.flags import Parser, flags_of

_PASSED_ON = {  # beside the flags for checkpoints, with what they mean here
    "output": "the folder of results to compare",
    "grace": "how long the machine lasts after a notice (30s)",
    "metric_formats": "read metrics from what the command prints",
}
_MEANINGS = {
    DrillVerdict.PASSED: "The interruptions left no trace.",
    DrillVerdict.BROKEN: "Two undisturbed runs agree, so a checkpoint lacks something: look at the "
    "optimizer, the scheduler, the random state and the place in the data.",
    DrillVerdict.UNREPEATABLE: "Two undisturbed runs differ as shown, so a resume cannot be "
    "judged. Seed all that is random, and use deterministic kernels.",
    DrillVerdict.RESTARTED: "It matches only because it started over. Does it read its checkpoint?",
    DrillVerdict.UNTESTED: (
        "Either the task never resumed from a checkpoint and trained further, or it left nothing "
        "to compare. Does it save in the checkpoint folder, and run for some seconds?"
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = (
        "respot drill [FILE] [--only LABEL] [options]\n       respot drill [options] -- COMMAND..."
    )
    flags.add_pipeline(parser, store=False)
    _drill_itself(parser)
    add = parser.add_argument_group(
        "flags for a command after --, as `respot exec` takes them"
    ).add_argument
    for name, flag in flags_of(ExecSettings).items():
        if flag.declared.group == CHECKPOINTS or name in _PASSED_ON:
            flag.declare(add, _PASSED_ON.get(name, ""))


def _drill_itself(parser: ArgumentParser) -> None:
    flags.add(parser, "--notices N", "how many notices to send (3)", values.count, default=3)
    about = "how many times to kill the task with no notice (2)"
    flags.add(parser, "--kills N", about, values.count, default=2)
    about = "the random seed that places the interruptions (0)"
    flags.add(parser, "--seed N", about, values.count, default=0)
    about = "leave files or metrics with this name out of the comparison"
    flags.add(parser, "--ignore GLOB ...", about)
    flags.add(parser, "--json", "print JSON")


def parse(parser: ArgumentParser, rest: list[str]) -> Namespace:
    """A bare command's flags go on to `exec` as they were typed."""
    end = rest.index("--") if "--" in rest else len(rest)
    arguments = parser.parse_intermixed_args(rest[:end])
    arguments.command, own = rest[end + 1 :], Parser()
    _drill_itself(own)
    _, arguments.flags = own.parse_known_args(rest[:end])
    if arguments.command and (arguments.file or arguments.only or arguments.set):
        parser.error("give a pipeline's task or a command, not both")
    given = (word.partition("=")[0] for word in arguments.flags if word.startswith("--"))
    if not arguments.command and (
        flag := next((f for f in given if f not in ("--only", "--set", "--debug")), None)
    ):
        parser.error(f"{flag} is for a command after --. A task's settings are in its file")
    return arguments


def run(arguments: Namespace) -> int:
    if not arguments.notices + arguments.kills:
        raise UsageError("a drill needs at least one notice or kill")
    planned, results = plan_interruptions(arguments.seed, arguments.notices, arguments.kills), []
    with tempfile.TemporaryDirectory(prefix="respot-drill-", ignore_cleanup_errors=True) as folder:
        for subject in _subjects(arguments, Path(folder)):
            results.append(drill(subject, planned, arguments.ignore, Path(folder), note))
            if not arguments.json:
                print(_text(results[-1]))
    if arguments.json:
        print(json.dumps({"tasks": [asdict(result) for result in results]}, indent=2))
    return 0 if all(result.verdict is DrillVerdict.PASSED for result in results) else 1


def _subjects(arguments: Namespace, scratch: Path) -> Iterator[Subject]:
    if arguments.command:
        if isinstance(address := arguments.checkpoint_dir, str):
            raise UsageError(f"a drill would write to {address}. Name a local folder instead.")
        if arguments.checkpoint_from:
            raise UsageError("a drill has a store of its own, so it takes no --checkpoint-from")
        own = filter(None, (arguments.checkpoint_dir, arguments.output))
        grace = arguments.grace or DEFAULT_GRACE
        yield of_command(arguments.command, arguments.flags, list(own), grace, scratch)
        return
    arguments.store = str(scratch / "store")
    graph = load_graph(arguments, warn=True, with_reuse=False)
    if not arguments.only and len(graph.tasks) > 1:
        raise UsageError("name the task to drill with --only, or a command after --")
    tasks, planner = graph.select(arguments.only), open_planner(graph.untracked(), write=True)
    for task in graph.with_needs(tasks):
        if task.branch:
            raise task.place.error(
                f'a drill has a store of its own, so "{task.label}" would have nothing to branch '
                "off from. Drill the task that it comes from"
            )
    needs = graph.with_needs(graph.tasks[need.label] for task in tasks for need in task.needs)
    if needs:
        note(f"first, {name_some(task.label for task in needs)}")
        local = LocalRun(planner, planner.plan(needs), 2, Progress())
        local.run()
        if local.stopped_by:
            raise KeyboardInterrupt
        for need in local.tasks.values():
            if need.phase is Phase.FAILED:
                raise failure(f"{need.task.label} fails", need.tail)
    planner.submission.upload(planner.store, tasks)
    yield from (of_task(planner.submission, task, scratch) for task in tasks)


def _text(result: DrillResult) -> str:
    rows = [
        [
            i.kind,
            *map(or_dash, (i.step, i.resumed_from, i.resume, i.redone)),
            "-" if i.seconds_to_save is None else duration_text(i.seconds_to_save),
        ]
        for i in result.interruptions
    ]
    files, steps = count_text(result.files, "file"), count_text(result.steps, "step")
    outputs = f"differ in {name_some(result.differing)}" if result.differing else f"match ({files})"
    if result.varying:
        outputs += f"; left out, as they vary by themselves: {name_some(result.varying)}"
    if result.settings:
        outputs += f"; left out, as they hold settings: {name_some(result.settings)}"
    curves = f"match ({steps})" if result.steps else "none: no metrics pass through respot"
    if p := result.parting:
        values = (value or "missing" for value in (p.other, p.one))
        curves = f"part at step {p.step}: {p.metric} is {', and was '.join(values)}"
    limit = duration_text(result.grace)
    grace = {
        True: f"each save at a notice fits in {limit}, with the store on this disk",
        False: f"the last save does not fit in {limit}",
        None: "no notice brought a save",
    }[result.fits_grace]
    summary = [["outputs", outputs], ["curves", curves], ["grace", grace]]
    header = ["interruption", "at step", "resumed from", "resume", "steps redone", "saved in"]
    return "\n".join(
        [
            f"{result.label}: {result.verdict.value}",
            *[table([header, *rows], "  ")] * bool(rows),
            table(summary, "  "),
            *(f"  {line}" for line in result.causes or [_MEANINGS[result.verdict]]),
        ]
    )
