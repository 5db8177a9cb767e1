"""The job that this process is part of: how long it has, and having it run again."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from respot.attempt.runtime import Notices
from respot.base import folders
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.base.retry import Backoff
from respot.journal.retries import KILLED, Exit
from respot.orchestrators.programs import ProgramError
from respot.orchestrators.slurm import client
from respot.orchestrators.slurm.client import Job

END_VARIABLE = "SLURM_JOB_END_TIME"  # Slurm sets it from 23.02, and never corrects it.
_ASK_EVERY = 900.0  # An operator may change a job's limit.
_MARGIN = 2.0
_MOST_OUTAGES = 5  # restarts in a row that find no store, or whose entrypoint is killed
# submitit kills what it has started at its own warning, which comes up to this long before the end.
_SUBMITIT, _SUBMITITS_WARNING = "SUBMITIT_EXECUTOR", 150.0
_AWAIT_END = 60.0
_PATIENCE = 300.0  # with a busy controller, as a job that is not requeued is over
_Answer = TypeVar("_Answer")


class OwnJob:
    def __init__(self, on_demand_partition: str | None, say: Callable[[str], None]) -> None:
        env = os.environ
        # The last element of an array has the array's id, which would stand for all of them.
        array, element = env.get("SLURM_ARRAY_JOB_ID"), env.get("SLURM_ARRAY_TASK_ID")
        self.id = f"{array}_{element}" if array and element else env["SLURM_JOB_ID"]
        self._restarts = int(env.get("SLURM_RESTART_COUNT", 0))
        self._on_demand_partition, self._say = on_demand_partition, say
        self._requeuing, self._is_watched = threading.Lock(), False

    def look(self, patience: float = 0) -> Job | None:
        """None if Slurm cannot be asked, as from inside a container."""
        with best_effort("asking Slurm about the job", ProgramError):
            found = _patiently(lambda: client.jobs(f"--jobs={self.id}", seconds=30), patience)
            return next(iter(found), None)
        return None

    def watch(self, notices: Notices, *, is_lead: bool) -> None:
        """The lead minds the time limit. The others ask nothing until they have a notice."""
        self._is_watched = True
        notices.is_timed.clear()
        threading.Thread(target=self._watch, args=(notices, is_lead), daemon=True).start()

    def finish(self, code: int, notices: Notices, *, is_lead: bool) -> int:
        """Requeue the job, unless it is cancelled. The rest of its script then must not run."""
        if not (job := self.look(patience=_PATIENCE)):
            return code
        if self._is_cancelled(job):
            return Exit.CANCELLED
        if not is_lead:  # Node 0 sees to it, unless its machine has gone.
            job = self._await_end(job, notices)
            if not job or not job.is_running:
                return code
        if job.is_batch and self._have_again(job, code):
            if _SUBMITIT in os.environ:  # It ignores SIGTERM, and takes our exit for a failure.
                time.sleep(_AWAIT_END + _kill_wait())
            self._await_end(job, notices)
        return code

    def _await_end(self, job: Job | None, notices: Notices) -> Job | None:
        deadline = time.monotonic() + _AWAIT_END
        while job and job.is_batch and job.is_running and time.monotonic() < deadline:
            notices.await_news(5)
            job = self.look()
        return job

    def _watch(self, notices: Notices, is_lead: bool) -> None:
        job = self.look() if is_lead else None
        if job and job.is_batch and not job.may_requeue:
            self._allow_requeue()
        end = job.end if job else float(os.environ.get(END_VARIABLE) or 0)
        # However short the slot, half of it is for training.
        warning = notices.grace + _MARGIN + _SUBMITITS_WARNING * (_SUBMITIT in os.environ)
        warning = min(warning, ((end or math.inf) - time.time()) / 2)
        is_limit = False
        while not notices.received:
            due = end - warning if end and is_lead else math.inf
            notices.await_news(max(0, min(due - time.time(), _ASK_EVERY)))
            if is_lead and not notices.received:
                end = job.end if (job := self.look()) else end
                is_limit = bool(end and time.time() >= end - warning)
                if is_limit:
                    notices.give("the time limit is near")
        while True:
            if job := self.look():
                self._hear(job, notices, is_limit)
            notices.is_timed.set()
            # With PreemptMode=CANCEL nobody else would, and SIGKILL may come before the save ends.
            # And a job meets its limit only if node 0 has gone, and Slurm has yet to find out.
            if (
                job
                and job.is_completing
                and job.was_taken_away
                and (is_lead or job.reason == "TimeLimit")
            ):
                self._requeue(job)
            notices.await_news(None)

    def _hear(self, job: Job, notices: Notices, is_limit: bool) -> None:
        cause = ""
        if self._is_cancelled(job):
            cause, notices.is_cancel = "the job is cancelled", True
        elif job.preempted:
            cause = "the job is preempted"
        elif self._is_requeued(job):
            cause = "the job is requeued"
        now = time.time()
        end = (job.end or math.inf) if job.is_running else min(job.end or now, now)
        left = end + _kill_wait() - _MARGIN - now
        is_slurms = cause or is_limit or not job.is_running
        if not notices.is_timed.is_set() or not job.is_running:
            stated = notices.grace - notices.elapsed
            notices.correct(cause, left if is_slurms and left < math.inf else min(left, stated))

    def _is_requeued(self, job: Job) -> bool:
        return job.restarts > self._restarts

    def _is_cancelled(self, job: Job) -> bool:
        if self._is_requeued(job) or job.is_running:
            return False
        return job.state == "CANCELLED" or (job.is_completing and not job.was_taken_away)

    def _allow_requeue(self) -> None:
        """Unless it is the user who has forbidden it."""
        with best_effort("allowing the job to be requeued", ProgramError):
            if client.configuration().get("JobRequeue") == "0":
                client.slurm("scontrol", "update", f"JobId={self.id}", "Requeue=1")

    def _have_again(self, job: Job, code: int) -> bool:
        if code in (Exit.STORE_UNAVAILABLE, KILLED) and self._outages() > _MOST_OUTAGES:
            return False
        if not self._requeue(job):
            return False
        if code == Exit.MOVE and (partition := self._on_demand_partition):
            try:
                client.slurm("scontrol", "update", f"JobId={self.id}", f"Partition={partition}")
            except ProgramError as error:
                self._say(f"warning: the job cannot move to {partition}: {error}")
        return True

    def _requeue(self, job: Job) -> bool:
        with self._requeuing:
            if self._is_requeued(job):
                return True
            # `Incomplete` keeps it from undoing a cancel that has come this very moment.
            words = ("scontrol", "requeue", *["Incomplete"] * job.is_running, self.id)
            try:
                _patiently(lambda: client.slurm(*words), _PATIENCE)
            except ProgramError as error:
                if (now := self.look()) and self._is_requeued(now):  # Another was first.
                    return True
                why = error if job.may_requeue else "it has --no-requeue"
                if job.may_requeue or self._is_watched:  # Otherwise the step has said so.
                    self._say(f"job {self.id} cannot be requeued: {why}. To go on, submit it again")
                return False
        self._say(f"job {self.id} is requeued")
        return True

    def _outages(self) -> float:
        """In a row, with this one. The store cannot count them, so a file does."""
        top = Path(os.environ.get("SLURM_SUBMIT_DIR", "."), folders.SLURM)
        with best_effort("counting outages", OSError, RespotError):
            folders.make_folder(top)
            (top / f"{self.id}.outage-{self._restarts}").touch()
            earlier = range(self._restarts, -1, -1)
            missing = (n for n in earlier if not (top / f"{self.id}.outage-{n}").exists())
            return self._restarts - next(missing, -1)
        return math.inf


def _patiently(ask: Callable[[], _Answer], seconds: float) -> _Answer:
    backoff, deadline = Backoff(1, 15), time.monotonic() + seconds
    while True:
        try:
            return ask()
        except ProgramError as error:
            if not error.may_pass or time.monotonic() > deadline:
                raise
        time.sleep(backoff.failed())


def _kill_wait() -> float:
    """Seconds from the SIGTERM that ends a job to its SIGKILL."""
    with best_effort("asking for KillWait", ProgramError, KeyError):
        return float(client.configuration()["KillWait"])
    return 30.0
