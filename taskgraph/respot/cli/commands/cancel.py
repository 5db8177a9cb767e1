"""`respot cancel`."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Collection

from respot.base.errors import RespotError, UsageError, name_some
from respot.cli import flags
from respot.cli.loading import load_graph, open_as_it_stands, open_planner
from respot.cli.selection import named_in
from respot.cli.stopping import describe, show_stopped
from respot.cli.text import one_line
from respot.orchestrators import submissions
from respot.orchestrators.api import Orchestrator, find, find_place_of
from respot.orchestrators.submissions import Standing, Stopped
from respot.planning.plan import Planner
from respot.settings import values
from respot.store.catalog.submissions import end_sent, find_sent


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_pipeline(parser, by_name=True)
    flags.add_orchestrator(parser, "--on", flags.LAST_SUBMITTED)
    about = "stop this key of the pipeline; its start is enough if it is unique"
    flags.add(parser, "--key KEY ...", about, values.key)
    about = "also stop the keys that the tasks have with other settings or code, whoever ran them"
    flags.add(parser, "--all", about)
    flags.add_submission(parser, "stop")


def run(arguments: Namespace) -> int:
    graph = load_graph(arguments)
    if arguments.submission:
        return _cancel_submission(open_planner(graph), arguments)
    graph = (planner := open_as_it_stands(graph)).submission.graph
    if not (orchestrator := find(arguments.on, planner, arguments.context)):
        raise UsageError(f"{graph.name} has not been submitted from this store. Give --on.")
    tasks = graph.select(arguments.only) if arguments.only or not arguments.key else []
    names = {task.name if task.name in arguments.only else task.label for task in tasks}

    def is_named(label: str) -> bool:
        is_whole = not (arguments.only or arguments.key)
        return is_whole or bool(names & {label, label.partition("[")[0]})

    at_work = orchestrator.at_work()
    keys = {task.key for task in tasks} | {_key(start, at_work) for start in arguments.key}
    keys |= {key for key, label in at_work.items() if arguments.all and is_named(label)}
    running = submissions.at_work(orchestrator)
    having = [one for one in running if keys.intersection(one.due)]
    # Whoever has none of their own means the ones that they can see.
    meant = [one for one in having if orchestrator.owns(one.sent) and not arguments.all]
    meant = meant or [one for one in having if arguments.all or orchestrator.sees(one.sent)]
    stopped = _stop(orchestrator, keys, meant, running)
    cancelled = {**stopped.cancelled, **{key: label for key, (label, _) in stopped.spared.items()}}
    where = f" {orchestrator.place}".rstrip()
    own = {task.key for task in graph.tasks.values()}
    others = {key: label for key, label in at_work.items() if key not in own | keys}
    left = orchestrator.at_work() if others and cancelled else others
    for key in others.keys() - left.keys() - cancelled.keys():
        print(f"{others[key]}: the key {key} has ended, or needs one of these and will not start")
    others = {key: label for key, label in others.items() if key in left}
    if stopped.cancelled:
        print("`respot submit` goes on from here.")
    elif not cancelled:
        print(f"No task {'with these settings and this code ' * bool(others)}was running{where}.")
    _list_others(others, arguments, orchestrator)
    return 1 if not cancelled and any(map(is_named, others.values())) else 0


def _cancel_submission(planner: Planner, arguments: Namespace) -> int:
    if arguments.key or arguments.all:
        raise UsageError("--submission cannot go with --key or --all")
    sent = find_sent(planner.store, planner.submission.graph.name, arguments.submission)
    orchestrator = find_place_of(sent, planner, arguments.context)
    keys = {task.key for task in named_in(sent, arguments.only)}
    running = submissions.at_work(orchestrator)
    if not (meant := [one for one in running if one.sent.id == sent.id]):
        print(f"The submission {describe(sent)} is not running.")
        return 0
    if not orchestrator.sees(sent):
        raise RespotError(f"only its own user can stop the submission {describe(sent)}")
    if _stop(orchestrator, keys, meant, running).cancelled:
        print("`respot submit` goes on from here.")
    return 0


def _stop(
    orchestrator: Orchestrator, keys: set[str], meant: list[Standing], running: list[Standing]
) -> Stopped:
    stopped = submissions.stop(orchestrator, keys, meant, running)
    for one in meant:
        if keys.issuperset(one.due):
            end_sent(orchestrator.planner.store, one.sent, "cancelled")
    show_stopped(orchestrator, stopped)
    return stopped


def _key(start: str, keys: Collection[str]) -> str:
    found = [start] if start in keys else [key for key in keys if key.startswith(start)]
    if len(found) != 1:
        problem = "is the start of several keys" if found else "is no key that is running"
        raise UsageError(f'"{start}" {problem}. Running: {name_some(found or keys, 10) or "none"}')
    return found[0]


def _list_others(others: dict[str, str], arguments: Namespace, orchestrator: Orchestrator) -> None:
    if not others:
        return
    words = ["respot", "cancel", *map(str, filter(None, [arguments.file]))]
    words += [f"--set={name}={value}" for name, value in arguments.set]
    words += [f"--{n}={v}" for n in ("store", "on", "context") if (v := getattr(arguments, n))]
    print(f"Other keys of {orchestrator.submission.graph.name} are left running. To stop one:")
    for key, label in others.items():
        print(f"  {shlex.join([*words, '--key', key])}  # {one_line(label)}")
    print(f"To stop them all: {shlex.join([*words, '--all'])}")
