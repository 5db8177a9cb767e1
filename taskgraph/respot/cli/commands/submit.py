"""`respot submit`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

from respot.base.errors import name_some
from respot.cli import flags
from respot.cli.loading import load_graph
from respot.cli.planning import apply_and_show, summarise, wanted, with_needs
from respot.cli.text import note
from respot.orchestrators.api import IsTaken, Orchestrator, Planned, connect
from respot.orchestrators.reconcile import Phase, Phases
from respot.planning.submission import Submission


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_earlier_state(parser)
    flags.add_orchestrator(parser, "--to", "the orchestrator", required=True)
    flags.add(parser, "--wait", "wait for the pipeline to end, and exit 1 if a task fails")


def run(arguments: Namespace) -> int:
    graph = load_graph(arguments, warn=True)
    tasks, overrides = wanted(graph, arguments)
    orchestrator = connect(arguments.to, submission := Submission(graph, note), arguments.context)
    orchestrator.will_follow = arguments.wait
    tasks = with_needs(graph, tasks, overrides, lambda: orchestrator.planner)
    leases = ExitStack()

    def plan(is_taken: IsTaken) -> Planned:
        hand_over = leases.enter_context(submission.lease(orchestrator.planner.store, tasks))
        before = orchestrator.planner.plan(tasks)
        plans = apply_and_show(orchestrator.planner, before, overrides, is_taken)
        is_changed = any(
            old.state.failed or old.state.cancelled or old.undo or old.kind is not new.kind
            for old, new in zip(before, plans, strict=True)
        ) or any(old.state.attempt and old.state.has_gone_back for old in before)
        if (planned := Planned(plans, is_changed)).due:
            hand_over()
        return planned

    with leases:
        done = orchestrator.submit(tasks, plan)
    if not done:
        print("Nothing to do.")
        return 0
    print(done)
    if not arguments.wait:
        goes_on = "It goes on without this machine. " * (not orchestrator.needs_following)
        print(f"{goes_on}See `respot status`, `logs` and `cancel`.")
        return 0
    try:
        return _wait(orchestrator)
    except KeyboardInterrupt:
        if orchestrator.needs_following:
            note("what is running goes on. `respot submit --wait` starts the rest.")
        else:
            note("the pipeline goes on. `respot cancel` stops it.")
        raise


def _wait(orchestrator: Orchestrator) -> int:
    shown: Phases = {}
    for now in orchestrator.follow():
        for label, (phase, text) in now.items():
            is_news = shown.get(label) != (phase, text)
            if is_news and (text or phase not in (Phase.WAITING, Phase.CACHED)):
                print(f"{label}: {phase.value}" + f" ({text})" * bool(text))
        shown = now
    summarise({label: phase for label, (phase, _) in shown.items()})
    is_right = all(phase.is_finished for phase, _ in shown.values())
    planner = orchestrator.planner
    for label in (label for label, (phase, _) in shown.items() if phase is Phase.DONE):
        state = planner.journal(planner.submission.graph.tasks[label].key).state()
        is_others = state.last_code != planner.submission.graph.project.digest
        if changed := is_others and name_some(planner.changed_reads(state)):
            note(f"{label} was another submission's, and read another {changed}. Submit again")
            is_right = False
    return 0 if is_right else 1
