"""The drill itself: the trials in order, and what they show."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from respot.base.errors import name_some
from respot.drill.causes import checked, lacking_in, traced
from respot.drill.compare import (
    ELSEWHERE,
    Difference,
    Results,
    differing_files,
    first_difference,
    is_settings,
    read_results,
)
from respot.drill.contents import is_weights
from respot.drill.subject import Subject
from respot.drill.trial import ObservedAttempt, PlannedInterruption, run_trial
from respot.files.listing import Listing
from respot.journal.records import Attempt, position
from respot.journal.resumes import START, verdict_of
from respot.store.journal import Journal
from respot.store.opening import open_store
from respot.store.transfers.listings import read_listing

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
    resume: str | None  # as the next attempt's check has it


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
    causes: Sequence[str]  # of a broken resume, as far as they show
    settings: Sequence[str] = ()  # files that differ, and are not counted as they only hold those


def drill(
    subject: Subject,
    planned: Sequence[PlannedInterruption],
    ignored: Sequence[str],
    scratch: Path,
    say: Callable[[str], None],
) -> DrillResult:
    def run(
        doing: str, whole: ObservedAttempt | None = None
    ) -> tuple[list[ObservedAttempt], Journal, Results]:
        say(f"{subject.label}: {doing}")
        key = f"{'interrupted' if whole else 'undisturbed'}-{next(_numbers)}"
        seen = run_trial(subject, key, scratch, planned if whole else (), whole)
        journal = Journal(open_store(str(scratch / "store")), key)
        return seen, journal, read_results(journal, seen[-1].work_files, ignored)

    [undisturbed], _, expected = run("an undisturbed run")
    interrupted, journal, found = run("a run with interruptions", undisturbed)
    differing, difference = differing_files(expected, found), first_difference(expected, found)
    has_proof = expected.curve or any(map(is_weights, expected.files))
    settings = list(filter(is_settings, differing if has_proof else ()))
    differing = [path for path in differing if path not in settings]
    verdict, varying = DrillVerdict.PASSED, list[str]()
    if differing or difference:
        again = run("they differ, so another undisturbed run")[2]
        varying, by_itself = differing_files(expected, again), first_difference(expected, again)
        has_evidence = expected.curve or set(expected.files) - set(varying)
        if by_itself or any(map(is_weights, varying)) or not has_evidence:
            verdict = DrillVerdict.UNREPEATABLE
            differing, varying, difference = varying, [], by_itself
        elif (differing := [path for path in differing if path not in varying]) or difference:
            verdict = DrillVerdict.BROKEN
    pairs = list(itertools.pairwise(zip(interrupted, journal.attempts(), strict=False)))
    resumes = [after for _, after in pairs]
    if verdict is DrillVerdict.PASSED:
        if any(_has_restarted(*resume, undisturbed) for resume in resumes):
            verdict = DrillVerdict.RESTARTED
        elif not _has_gone_on(journal, found, interrupted):
            verdict = DrillVerdict.UNTESTED
    causes = []
    if verdict is DrillVerdict.BROKEN:
        lost = [path.removeprefix(ELSEWHERE) for path in differing if path.startswith(ELSEWHERE)]
        rest = [path for path in differing if not path.startswith(ELSEWHERE)]
        if lost:
            causes.append(
                f"A new machine lacks {name_some(lost)}, outside the checkpoint and output folders."
            )
        if difference or (rest and not has_proof) or any(map(is_weights, rest)):
            causes += _causes(journal, resumes, undisturbed)
        elif rest:
            causes.append(
                "No weights or curves differ. If those files only record how it was run, name "
                "them with --ignore."
            )
    interruptions = [_interruption(*before, *after, undisturbed) for before, after in pairs]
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
        causes=causes,
        settings=settings,
    )


def _causes(
    journal: Journal, resumes: Sequence[tuple[ObservedAttempt, Attempt]], whole: ObservedAttempt
) -> list[str]:
    causes = []
    if any(_has_restarted(seen, a, whole) or _saved_earlier(a) for seen, a in resumes):
        causes.append("After a resume it starts from its first step again.")
    steps = [seen.witnesses for seen, attempt in resumes if attempt.resumed]
    found = checked([attempt for _, attempt in resumes])
    if all(" at step " in text for text in found):  # A row shows that it differs, but not why.
        found = traced(whole.witnesses, steps) or found
    causes += [f"After a resume, {text}." for text in found]
    if not any(steps) and (
        lacking := lacking_in(Path(journal.store.url), _last_checkpoint(journal))
    ):
        causes.append(f"Nothing in its checkpoint is named like {' or '.join(lacking)}.")
    return causes


def _last_checkpoint(journal: Journal) -> Listing:
    checkpoint = journal.state().checkpoint
    return read_listing(journal.store, checkpoint.files) if checkpoint else []


def _has_gone_on(journal: Journal, found: Results, seen: Sequence[ObservedAttempt]) -> bool:
    """Whether any of what was compared came after a resume. A late notice leaves nothing to do.

    A row at step 0 may be a baseline that each start logs.
    """
    resumes = [(s, a.resumed) for s, a in zip(seen, journal.attempts(), strict=False) if a.resumed]
    if not resumes or not (found.files or found.curve):
        return False
    if any(s.last_step or r != journal.state().checkpoint for s, r in resumes):
        return True
    return not found.checksums <= {entry.checksum for entry in _last_checkpoint(journal)}


def _saved_earlier(attempt: Attempt) -> bool:
    before, after = (c.step if c else None for c in (attempt.resumed, attempt.saved))
    return before is not None and after is not None and after < before


def _has_restarted(seen: ObservedAttempt, attempt: Attempt, whole: ObservedAttempt) -> bool:
    if any(difference.what == START for difference in attempt.differences):
        return True
    if attempt.resumed and len(seen.witnesses) >= len(whole.witnesses) > 1:
        return True
    step = attempt.resumed.step if attempt.resumed else None
    if seen.logged:  # They need not count what the checkpoint's step does.
        return (
            len(seen.logged) == 2 and seen.logged == whole.logged and seen.logged[1] < (step or 0)
        )
    return step is not None and seen.first_step is not None and seen.first_step < step


def _interruption(
    seen: ObservedAttempt,
    attempt: Attempt,
    later: ObservedAttempt,
    successor: Attempt,
    whole: ObservedAttempt,
) -> Interruption:
    resumed, is_notice = successor.resumed, bool(seen.interruption and seen.interruption.is_notice)
    if resumed and resumed.step is not None and not _has_restarted(later, successor, whole):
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
        verdict_of(successor),
    )
