"""`respot logs`."""

from __future__ import annotations

import json
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from respot.base.errors import RespotError, UsageError, name_some
from respot.cli import flags
from respot.cli.selection import SelectedTask, orchestrator_of, selected_tasks
from respot.cli.text import note
from respot.report.logs import Logs
from respot.settings import values
from respot.store.curve.rows import curves_of
from respot.store.journal import Journal


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_selection(parser)
    flags.add_submission(parser, "read")
    flags.add_orchestrator(parser, "--on", flags.LAST_SUBMITTED)
    flags.add(parser, "--driver", "print the log of the driver, or of Taskcluster's follow-up task")
    flags.add(parser, "--attempt N", "print only this attempt", values.count)
    flags.add(parser, "--follow -f", "wait for the task to start, and keep printing while it runs")
    flags.add(parser, "--role NAME", "print only this role or rank, such as rank-1", values.key)
    flags.add(parser, "--curve", "print the metrics as JSON, with one line for each step")


def run(arguments: Namespace) -> int:
    tasks = selected_tasks(arguments)
    if arguments.curve and len(tasks) > 1:
        raise UsageError(f"--curve takes one task, not {name_some(task.label for task in tasks)}")
    if arguments.curve and (arguments.follow or arguments.attempt is not None):
        raise UsageError("--curve covers all attempts so far, so it takes no --follow or --attempt")
    if arguments.driver:
        return _print_drivers(tasks, arguments)
    if arguments.follow:
        _await_start(tasks)
    try:
        journals = _that_ran(tasks, arguments.attempt)
    except RespotError:
        is_plain = not arguments.curve and arguments.attempt is None
        if not (is_plain and _print_false_starts(tasks, arguments)):
            raise
        return 0
    if arguments.curve:
        _print_curve(journals[0], arguments.role)
    else:
        logs = [Logs(journal, arguments.attempt, arguments.role) for journal in journals]
        _print_logs(logs, arguments.follow)
    return 0


def _await_start(tasks: Sequence[SelectedTask]) -> None:
    def has_news() -> bool:
        states = (task.latest.state() for task in tasks)
        return any(state.attempt or state.failed or state.cancelled for state in states)

    if not has_news():
        note(f"waiting for {name_some(task.label for task in tasks)} to start")
        while not has_news():
            time.sleep(1)


def _print_drivers(tasks: Sequence[SelectedTask], arguments: Namespace) -> int:
    orchestrator = orchestrator_of(tasks, arguments)
    if not (output := orchestrator and orchestrator.log(None)):
        raise RespotError("no driver or follow-up of this pipeline has run")
    sys.stdout.buffer.write(output)
    return 0


def _print_false_starts(tasks: Sequence[SelectedTask], arguments: Namespace) -> bool:
    """What an entrypoint said before it could claim an attempt is with the orchestrator alone."""
    orchestrator, has_printed = orchestrator_of(tasks, arguments), False
    for task in tasks:
        output = orchestrator.log(task.journal.key) if orchestrator else b""
        if output := output or task.journal.state().note.encode():
            print(f"==> {task.label}, before its first attempt <==", file=sys.stderr)
            sys.stdout.buffer.write(output.rstrip(b"\n") + b"\n")
            sys.stdout.flush()
            has_printed = True
    return has_printed


def _that_ran(tasks: Sequence[SelectedTask], attempt: int | None) -> list[Journal]:
    journals = []
    for task in tasks:
        journal = task.latest
        if any(attempt in (None, made.number) for made in journal.attempts()):
            journals.append(journal)
            if task.earlier:
                note(f"{task.label} has changed since this ran: {task.outdated}")
    if not journals:
        what = "no attempt yet" if attempt is None else f"no attempt {attempt}"
        raise RespotError(f"there is {what} of {name_some(task.label for task in tasks)}")
    return journals


def _print_curve(journal: Journal, role: str | None) -> None:
    curves = curves_of(journal)
    if role is None and len(curves.roles) == 1:
        [role] = curves.roles
    if curves.roles and (role or "") not in curves.roles:
        named = name_some(filter(None, curves.roles))
        hint = (
            f"Give --role with one of {named}."
            if named
            else "All roles share one curve, unless `ranks` is each."
        )
        raise UsageError(f"there is no such curve. {hint}")
    for row in curves.rows(role or ""):
        print(json.dumps({"step": row.step, "metrics": row.metrics}))


def _print_logs(all_logs: Sequence[Logs], follow: bool) -> None:
    """Headings go to stderr, so that stdout is the task's own bytes."""
    heading, quiet_rounds = None, 0
    while True:
        # A second round covers the gap before a retry, and an attempt's last words.
        growing = follow and any(logs.is_growing() for logs in all_logs)
        quiet_rounds = 0 if growing else quiet_rounds + 1
        for logs in all_logs:
            for attempt, data in logs.read():
                if heading != (logs, attempt):
                    heading = (logs, attempt)
                    label = logs.journal.state().label
                    print(f"==> {label}, {attempt} <==", file=sys.stderr)
                sys.stdout.buffer.write(data)
                sys.stdout.flush()
        if not follow or quiet_rounds == 2:
            if heading is None:
                note("the store has no such output")
            return
        time.sleep(1)
