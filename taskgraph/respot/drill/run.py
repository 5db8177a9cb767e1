"""The drill itself: the trials in order, and what they show."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from respot.drill.compare import Difference, differing_files, first_difference, read_results
from respot.drill.subject import Subject
from respot.drill.trial import ObservedAttempt, PlannedInterruption, run_trial
from respot.formats.checkpoints import holds_weights
from respot.journal.records import Attempt, position
from respot.store.journal import Journal
from respot.store.opening import open_store

_numbers = itertools.count()  # of trials, whose keys share a store


class DrillVerdict(str, Enum):
    PASSED = "passed"
    BROKEN = "broken resume"
    UNREPEATABLE = "not repeatable"
    RESTARTED = "does not resume"
    UNTESTED = "untested"


@dataclass(frozen=True)
class Interruption:
    kind: str
    step: int | None
    resumed_from: int | str | None
    redone: int | None
    seconds_to_save: float | None  # from a notice until a new checkpoint was stored


@dataclass(frozen=True)
class DrillResult:
    label: str
    verdict: DrillVerdict
    files: int
    differing: Sequence[str]
    varying: Sequence[str]  # in undisturbed runs too, and so not counted
    steps: int
    parting: Difference | None
    interruptions: Sequence[Interruption]
    grace: float
    fits_grace: bool | None  # None where no notice brought a save


def drill(
    subject: Subject,
    planned: Sequence[PlannedInterruption],
    ignored: Sequence[str],
    scratch: Path,
    say: Callable[[str], None],
) -> DrillResult:
    def run(
        doing: str, whole: ObservedAttempt | None = None
    ) -> tuple[list[ObservedAttempt], Journal]:
        say(f"{subject.label}: {doing}")
        key = f"{'interrupted' if whole else 'undisturbed'}-{next(_numbers)}"
        seen = run_trial(subject, key, scratch, planned if whole else (), whole)
        return seen, Journal(open_store(str(scratch / "store")), key)

    [undisturbed], journal = run("an undisturbed run")
    expected = read_results(journal, ignored)
    interrupted, journal = run("a run with interruptions", undisturbed)
    found, attempts = read_results(journal, ignored), journal.attempts()
    differing, difference = differing_files(expected, found), first_difference(expected, found)
    verdict, varying = DrillVerdict.PASSED, list[str]()
    if differing or difference:
        again = read_results(run("they differ, so another undisturbed run")[1], ignored)
        varying, by_itself = differing_files(expected, again), first_difference(expected, again)
        has_evidence = expected.curve or set(expected.files) - set(varying)
        if by_itself or any(map(holds_weights, varying)) or not has_evidence:
            verdict = DrillVerdict.UNREPEATABLE
            differing, varying, difference = varying, [], by_itself
        elif (differing := [path for path in differing if path not in varying]) or difference:
            verdict = DrillVerdict.BROKEN
    pairs = list(itertools.pairwise(zip(interrupted, attempts, strict=False)))
    if verdict is DrillVerdict.PASSED:
        if any(_has_restarted(*after) for _, after in pairs):
            verdict = DrillVerdict.RESTARTED
        elif not any(attempt.resumed for attempt in attempts) or not (
            expected.files or expected.curve
        ):
            verdict = DrillVerdict.UNTESTED
    interruptions = [_interruption(*before, *after) for before, after in pairs]
    saves = [i.seconds_to_save for i in interruptions if i.seconds_to_save is not None]
    is_cut_off = any(
        seen.ended - seen.interrupted_at > 0.85 * subject.grace
        for seen in interrupted
        if seen.interruption and seen.interruption.is_notice
    )
    return DrillResult(
        subject.label,
        verdict,
        len(expected.files),
        differing,
        varying,
        len(expected.curve),
        difference,
        interruptions,
        subject.grace,
        fits_grace=False if is_cut_off else True if saves else None,
    )


def _has_restarted(seen: ObservedAttempt, attempt: Attempt) -> bool:
    step = attempt.resumed.step if attempt.resumed else None
    return step is not None and seen.first_step is not None and seen.first_step < step


def _interruption(
    seen: ObservedAttempt, attempt: Attempt, later: ObservedAttempt, successor: Attempt
) -> Interruption:
    resumed, is_notice = successor.resumed, bool(seen.interruption and seen.interruption.is_notice)
    if resumed and resumed.step is not None and not _has_restarted(later, successor):
        kept: int | None = resumed.step
    else:
        kept = None if later.first_step is None else later.first_step - 1
    saved = attempt.saved if is_notice else None
    return Interruption(
        "notice" if is_notice else "kill",
        seen.last_step,
        position(resumed),
        None if kept is None or seen.last_step is None else max(0, seen.last_step - kept),
        saved.time - seen.interrupted_at if saved and saved.written > seen.interrupted_at else None,
    )
