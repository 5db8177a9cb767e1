"""`respot submit`."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import ExitStack

from respot.base.errors import name_some
from respot.base.parallel import in_parallel
from respot.cli import flags
from respot.cli.loading import load_graph
from respot.cli.planning import plan_for_sending, wanted, with_needs, with_reuse
from respot.cli.stopping import describe, show_stopped
from respot.cli.text import note
from respot.cli.waiting import wait
from respot.orchestrators import submissions
from respot.orchestrators.api import IsTaken, Orchestrator, Planned, connect
from respot.orchestrators.submissions import Standing
from respot.pipeline.graph import Task, samples
from respot.planning.submission import Submission
from respot.settings import values
from respot.store.catalog.submissions import end_sent

_MOST_NAMED = 10


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_earlier_state(parser)
    flags.add_orchestrator(parser, "--to", "the orchestrator", required=True)
    about = "stop what your earlier submissions run and this one does not need, after a save"
    flags.add(parser, "--supersede", about)
    flags.add(parser, "--wait", "wait for the pipeline to end, and exit 1 if a task fails")
    flags.add(
        parser, "--wait-timeout TIME", "wait at most this long, then exit 124", values.duration
    )
    about = "wait, and cancel the submission if a signal or --wait-timeout ends the wait"
    flags.add(parser, "--cancel-on-exit", about)
    flags.add_hold(parser)


def run(arguments: Namespace) -> int:
    graph = load_graph(arguments, warn=True)
    labels, overrides = wanted(graph, arguments)
    submission = Submission(graph, note, arguments.hold_on_failure)
    orchestrator = connect(arguments.to, submission, arguments.context)
    has_limit = arguments.wait_timeout is not None
    orchestrator.will_follow = arguments.wait or arguments.cancel_on_exit or has_limit
    chosen = graph.with_needs(graph.tasks[label] for label in labels)
    orchestrator.vet(samples(chosen))
    tasks = with_reuse(orchestrator.planner, labels, overrides)
    tasks = with_needs(orchestrator.planner, tasks, overrides)
    leases, others = ExitStack(), list[Standing]()

    def plan(is_taken: IsTaken) -> Planned:
        planned = plan_for_sending(orchestrator.planner, tasks, overrides, is_taken, leases)
        if planned.due:
            orchestrator.sent = submissions.name_for(orchestrator, tasks, others)
        return planned

    def prepare() -> None:
        others[:] = submissions.at_work(orchestrator)
        _end_holds(orchestrator, tasks)
        if arguments.supersede and overrides.continued:  # It goes on from what they save.
            others[:] = _supersede(orchestrator, tasks, others)

    with leases:
        done = orchestrator.submit(tasks, prepare, plan)
    sent = orchestrator.sent
    print(f"Submission {sent.id}. {done}" if sent else "Nothing to do.")
    others = [one for one in others if one.sent != sent]
    if arguments.supersede:
        others = _supersede(orchestrator, tasks, others)
    _name_others(orchestrator, others)
    if sent and orchestrator.will_follow:
        return wait(orchestrator, sent, arguments.wait_timeout, cancels=arguments.cancel_on_exit)
    if sent:
        goes_on = "It goes on without this machine. " * (not orchestrator.needs_following)
        print(f"{goes_on}See `respot status`, `logs` and `cancel`.")
    return 0


def _end_holds(orchestrator: Orchestrator, tasks: Sequence[Task]) -> None:
    """The job of a failed task that keeps its machine would pass for the task's next."""
    states = in_parallel(lambda task: orchestrator.planner.journal(task.key).state(), tasks)
    if held := {state.key: state.label for state in states if state.held(time.time())}:
        note(f"giving back the machine that {name_some(held.values())} had kept")
        orchestrator.cancel(held)


def _supersede(
    orchestrator: Orchestrator, tasks: Sequence[Task], others: Sequence[Standing]
) -> list[Standing]:
    """Gives the submissions that go on."""
    own = [one for one in others if orchestrator.owns(one.sent)]
    needed = {task.key for task in tasks if not task.own_key}
    own = [one for one in own if {task.key for task in one.sent.tasks} != needed]
    keys = {key for one in own for key in one.due} - needed
    show_stopped(orchestrator, submissions.stop(orchestrator, keys, own, others), "superseded")
    for one in own:
        end_sent(orchestrator.planner.store, one.sent, "superseded")
        print(f"The submission {one.sent.id} is superseded.")
    return [one for one in others if one not in own]


def _name_others(orchestrator: Orchestrator, others: Sequence[Standing]) -> None:
    if not others:
        return
    print(f"Other submissions of {orchestrator.submission.graph.name} are still running:")
    for one in others[-_MOST_NAMED:]:
        print(f"  {describe(one.sent)}: {name_some(one.due.values(), 3)}")
    is_own = any(orchestrator.owns(one.sent) for one in others)
    print(
        "`respot submissions` lists them all. " * (len(others) > _MOST_NAMED)
        + "`respot cancel --submission ID` stops one."
        + " `respot submit --supersede` stops your own." * is_own
    )
