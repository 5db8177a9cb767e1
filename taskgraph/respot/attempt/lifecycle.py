"""One attempt on one node: restore, run the command, upload, and say whether to run again."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from respot.attempt.checkpoints.location import Location, location_of
from respot.attempt.checkpoints.restoring.lasting_folders import LastingFolders
from respot.attempt.checkpoints.restoring.restore import Restored, Start, restore
from respot.attempt.checkpoints.saving.checkpoints import Checkpoints
from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.checkpoints.saving.large_files import LargeFileFinder
from respot.attempt.checkpoints.saving.timing import Timing
from respot.attempt.checkpoints.uploading.uploader import Uploader
from respot.attempt.claim import SupersededError
from respot.attempt.command_line import command_for, with_addresses
from respot.attempt.console import KeepRow
from respot.attempt.context import Context
from respot.attempt.environment import environment_for, lend_again, node_variables, require_secrets
from respot.attempt.holding import hold_for, stay
from respot.attempt.nodes.files import FileCollector
from respot.attempt.nodes.group import CutShortError, NodeGroup
from respot.attempt.notices import NoticedError
from respot.attempt.outputs import upload_output
from respot.attempt.process.channel import Channel
from respot.attempt.process.command import Command
from respot.attempt.process.endings import may_pass
from respot.attempt.recording.logger_choices import logger_handlers
from respot.attempt.recording.printed_rows import PrintedRows
from respot.attempt.recording.recorder import Recorder
from respot.attempt.recording.script_runs import ScriptRuns
from respot.attempt.recording.sender import SenderControl
from respot.attempt.set_up import set_up
from respot.attempt.supervisor import Supervisor
from respot.attempt.working_folder import WorkingFolder
from respot.attempt.workspace import Workspace, take_workspace
from respot.base.addresses import is_bucket
from respot.base.debug import best_effort
from respot.base.errors import RespotError, StoreUnavailableError, explain
from respot.base.secrets import masked
from respot.base.units import duration_text
from respot.journal import rules
from respot.journal.records import End, FileSet, Outcome, State
from respot.journal.retries import Ending, Exit, reason_to_stop
from respot.journal.suspects import suspect_of
from respot.store.curve.wandb_runs import Opened, note_link, read_opened
from respot.store.inputs.sources import Source
from respot.tracking.sync import remember_settings
from respot.trainer.channel import LEDGER_VARIABLE

_MARKER = ".respot-node-0-"


class Node(ABC):
    workspace: Workspace | None = None
    working_folder: WorkingFolder | None = None
    lasting: LastingFolders
    location: Location

    def __init__(self, context: Context, recorder: Recorder, host: str) -> None:
        self.context, self.settings, self.claim = context, context.settings, context.claim
        self.notices, self.console = context.notices, context.console
        self.retry_store, self.recorder = context.retry_store, recorder
        self.addresses: dict[str, str] = {}  # of inputs in place, by their paths under `inputs`
        self.script_runs = ScriptRuns(context)
        self.sender = SenderControl(context, self.recorder, self.script_runs)
        self.group = NodeGroup(context, self.recorder, host)

    def run(self, sources: Sequence[Source]) -> int:
        alerts = None
        if self.settings.notify and not self.claim.node:
            from respot.attempt.alerts import Alerts  # Few tasks need it.

            alerts = Alerts(self.context, self.recorder)
        with closing(self.recorder), closing(self.sender):
            code = self._conclude(self._attempt(sources))
        if alerts:
            alerts.finish()
        stay(self.context)
        return code

    def _attempt(self, sources: Sequence[Source]) -> Ending:
        try:
            self._mind_max_time()
            return reason_to_stop(self.claim.state, self.settings.policy) or self._work(sources)
        except NoticedError:
            return Ending(Outcome.INTERRUPTED, f"{self.notices.cause} during start-up")
        except CutShortError as error:
            return error.ending
        except (SupersededError, StoreUnavailableError):
            raise
        except (RespotError, OSError) as error:
            if may_pass(error):
                raise StoreUnavailableError(explain(error)) from None
            outcome = Outcome.FAILED if self.claim.ready else Outcome.SETUP_ERROR
            return Ending(outcome, explain(error))
        except Exception as error:
            return Ending(Outcome.FAILED, self.console.report_crash(error))

    def _mind_max_time(self) -> None:
        if not (limit := self.settings.max_time):
            return
        cause = f"the task has used its max_time of {duration_text(limit)}. Raise max_time to go on"
        if (left := limit - self.claim.state.spent) <= 0:
            self.notices.stop(cause, Outcome.TIMED_OUT)
            raise NoticedError
        timer = threading.Timer(
            min(left, threading.TIMEOUT_MAX), self.notices.stop, (cause, Outcome.TIMED_OUT)
        )
        timer.daemon = True
        timer.start()

    def _conclude(self, ending: Ending) -> int:
        if self.notices.final and ending.outcome is not Outcome.DONE:
            ending = self.notices.final
        self.recorder.report_losses()
        self.retry_store(self.recorder.flush)
        end = self._end(self.group.conclude(ending))
        self.script_runs.flush(is_last=True)
        self.sender.finish(end)
        if (self.sender.has_started or self.script_runs.has_any) and not self.notices.hurried:
            note_link(self.claim.journal)
        reason = f": {end.reason}" if end.reason else ""
        self.console.say(
            f"attempt {self.claim.number} {end.outcome.value}{reason} (exit {end.exit_code})"
        )
        with best_effort("storing the end of the log", RespotError, OSError):
            self.recorder.flush()
        # A failed task's folder stays, to be looked at. So does what the store has no copy of.
        is_wanted = self.claim.state.failed or (self.working_folder and self.working_folder.left)
        if self.workspace and self.settings.code and not is_wanted:
            with best_effort("clearing the working folder", OSError):
                self.workspace.clear()
        return end.exit_code

    @abstractmethod
    def _restore(self, workspace: Workspace, start: Start) -> Restored | None: ...

    @abstractmethod
    def _train(self, workspace: Workspace, restored: Restored | None) -> Ending: ...

    @abstractmethod
    def _end(self, ending: Ending) -> End: ...

    def _work(self, sources: Sequence[Source]) -> Ending:
        require_secrets(self.settings)
        self.workspace = workspace = self.retry_store.step(  # The disk may be full.
            lambda: take_workspace(
                self.settings, self.claim.key, self.claim.number, self._waiting_for
            )
        )
        self.addresses = {source.path: source.address for source in sources if source.address}
        restore = partial(self._restore, workspace)
        self.lasting = lasting = LastingFolders(self.context, workspace)
        self.location, ending = location_of(self.context, workspace), None
        try:
            restored = self.retry_store(
                lambda: set_up(self.context, workspace, lasting, sources, restore, self._check)
            )
            return (ending := self._train(workspace, restored))
        finally:
            lasting.close(is_done=bool(ending and ending.outcome is Outcome.DONE))

    def _run_command(
        self,
        workspace: Workspace,
        restored: Restored | None,
        checkpoints: Checkpoints,
        channel: Channel,
        own_chores: Sequence[Callable[[], None]] = (),
    ) -> Ending:
        """Run it to its end, with all that listens to it or is done beside it."""
        context, recorder = self.context, self.recorder
        self.working_folder = working_folder = WorkingFolder(context, workspace)
        timing = Timing(context, channel.set_every)
        listeners = [
            recorder.handlers,
            recorder.check.handlers,
            self.script_runs.handlers,
            logger_handlers(context),
            checkpoints.handlers,
            self.retry_store(lambda: recorder.reads.follow(context, workspace.cwd, recorder.hurry)),
            timing.handlers,
        ]
        chores = [self.sender.tend, timing.poll, lambda: lend_again(context), self.lasting.poll]
        if not self.claim.state.cancelled:  # A bare `exec` goes on with a key that once was.
            chores.append(self._hear_cancel)
        late = restored and restored.late
        chores += [working_folder.poll, recorder.check.poll, *own_chores]
        chores += [late.check] if late else []
        printed = PrintedRows(context, recorder, checkpoints.see_step)
        supervisor = Supervisor(
            context, recorder, channel, checkpoints, self.group, listeners, chores
        )
        if restored and not self.claim.node:
            found = restored.checkpoint, restored.listing, workspace.checkpoints
            self.retry_store(lambda: recorder.check.begin(*found))
        if late:
            late.start()
        with closing(self._start(workspace, restored, printed.hear)) as command:
            if self.group.reports and not self.claim.node:
                for marker in self._markers(workspace).values():
                    marker.unlink(missing_ok=True)
            ending = supervisor.run(command, workspace)
        self.console.catch_up()
        printed.close()
        recorder.phase = "uploading"
        is_done = ending.outcome is Outcome.DONE
        if late and not late.close(is_needed=is_done) and is_done:
            ending = Ending(Outcome.INTERRUPTED, self.notices.cause)
        supervisor.take_last_save(finished=ending.outcome is Outcome.DONE)
        recorder.check.close()
        return ending

    def _store_working_folder(self, ending: Ending) -> FileSet | None:
        assert self.working_folder
        return self.working_folder.store(is_done=ending.outcome is Outcome.DONE)

    def _hear_cancel(self) -> None:
        if self.claim.state.cancelled:
            self.notices.is_cancel = True
            self.notices.give("the task is cancelled")

    def _start(self, workspace: Workspace, restored: Restored | None, keep_row: KeepRow) -> Command:
        opened, resumed = self.retry_store(self._set_up_tracking), restored and restored.checkpoint
        self.group.start(resumed.files.path if resumed else "", self._check)
        self._check()
        resume_from = resumed.name if resumed else None
        if resume_from and not is_bucket(resume_from):
            resume_from = str(workspace.checkpoints / resume_from)
        context = self.context._replace(settings=with_addresses(workspace, self.addresses))
        environment = self.retry_store(
            lambda: environment_for(context, workspace, resume_from, opened)
        )
        environment |= node_variables(self.settings, self.group.host, environment)
        environment[LEDGER_VARIABLE] = self.lasting.ledger
        arguments = command_for(context.settings, resume_from)
        pipes = self.console.pipes(self.settings.metrics, keep_row)
        command = Command(context, arguments, environment, workspace, self.lasting.roots, pipes)
        self.recorder.phase, self.claim.ready = "running", time.time()
        return command

    def _set_up_tracking(self) -> dict[str, Opened]:
        """Leave `sync` the settings, and find the runs that earlier attempts opened."""
        claim, settings = self.claim, self.settings
        if not claim.node:
            remember_settings(claim.store, claim.key, settings.tracking, settings.environment)
        return read_opened(claim.store, claim.state.wandb_id)

    def _markers(self, workspace: Workspace) -> dict[str, Path]:
        """By prefix. Node 0 makes them, and another node that sees one shares that folder."""
        name = f"{_MARKER}{self.claim.attempt.gang[0]}"
        roots = workspace.roots.by_prefix()
        return {prefix: root / name for prefix, root in roots if not workspace.is_fresh(root)}

    def _check(self) -> None:
        self.notices.check()
        self.claim.check()
        if trouble := self.group.trouble:
            raise CutShortError(trouble)

    def _waiting_for(self, folder: Path) -> None:
        self.console.say_once(f"waiting for an earlier attempt's processes to leave {folder}")
        self._check()


class FirstNode(Node):
    """The only node, or node 0. It alone writes the journal."""

    _output: FileSet | None = None
    _work_files: FileSet | None = None
    _passes_on_saves = False

    def _restore(self, workspace: Workspace, start: Start) -> Restored | None:
        if self.group.reports:
            for marker in self._markers(workspace).values():
                for stale in marker.parent.glob(f"{_MARKER}*"):
                    stale.unlink()
                marker.touch()
            self.group.tell(marked=True)
        if suspect := suspect_of(self.claim.state):
            self.console.warn(
                f"resuming from {suspect} has failed twice before any progress, so this attempt "
                f"tries {self.claim.state.checkpoint}. If that works, {suspect} is set aside"
            )
        self.location.take_up()
        return restore(self.context, workspace, (), start)

    def _train(self, workspace: Workspace, restored: Restored | None) -> Ending:
        context = self.context
        task_folders = TaskFolders(context, workspace, restored, self.lasting.is_users)
        others = FileCollector(context, self.group)
        uploader = Uploader(context, workspace, self.recorder, others)
        if workspace.is_in_output:
            self.console.warn(
                f"the output folder {workspace.output} holds the command's own folder, so "
                "checkpoints do not keep it. Give the output a folder to itself"
            )
        source = self.location.source(task_folders, is_shared=False)
        channel = self.retry_store(lambda: Channel(context.scratch))
        checkpoints = Checkpoints(
            context, task_folders, source, uploader, self.lasting, channel, self.recorder.check
        )
        chores = [uploader.poll, LargeFileFinder(task_folders, uploader.start_early).poll]
        ending = self._run_command(workspace, restored, checkpoints, channel, chores)
        ending = self.group.conclude(ending)
        uploader.poll()
        self.retry_store(uploader.finish)
        checkpoints.tidy()
        self.console.close(give_up=lambda: self.notices.expired)
        if ending.outcome is Outcome.DONE:
            self.recorder.check_metric(is_done=True)
            known = self.retry_store(uploader.known)
            self._output, self._passes_on_saves = self.retry_store(
                lambda: upload_output(context, workspace, checkpoints, others, known)
            )
        self._work_files = self._store_working_folder(ending)
        return ending

    def _end(self, ending: Ending) -> End:
        output = self._output if ending.outcome is Outcome.DONE else None
        is_at_start = bool(self.claim.ready) and self.recorder.is_at_start()
        ending = replace(ending, reason=masked(ending.reason), is_at_start=is_at_start)
        hold = hold_for(self.context, self.workspace.cwd if self.workspace else Path.cwd())

        def close(state: State) -> State:
            state = rules.end(state, ending, self.settings.policy, output, time.time())
            state = replace(state, passes_on_saves=self._passes_on_saves) if output else state
            state = replace(state, work_files=self._work_files or state.work_files)
            state = replace(state, hold=hold) if state.failed else state
            # Only a submission takes that mark away, and a bare `exec` has none.
            is_cancelled = self.notices.is_cancel and self.settings.code and not state.output
            return rules.cancel(state) if is_cancelled else state

        attempt = self.retry_store(lambda: self.claim.append("end", close)).attempt
        assert attempt and attempt.end
        return attempt.end


class OtherNode(Node):
    """Any other node. It stores its files when node 0 asks, and ends as the journal says."""

    _shared: Sequence[str] = ()  # the prefixes of the folders that node 0 has too

    def _restore(self, workspace: Workspace, start: Start) -> Restored | None:
        if markers := self._markers(workspace):
            self.group.await_all(lambda report: report.marked, start.check)
            self._shared = [prefix for prefix, marker in markers.items() if marker.exists()]
        if self._shared or self.location.is_common:  # Node 0 may yet find a newer save.
            self.group.await_all(lambda report: report.restored is not None, start.check)
            self.claim.renew()
        return restore(self.context, workspace, self._shared, start)

    def _train(self, workspace: Workspace, restored: Restored | None) -> Ending:
        from respot.attempt.checkpoints.file_sender import FileSender  # Most tasks have one node.

        task_folders = TaskFolders(self.context, workspace, restored, self.lasting.is_users)
        part = FileSender(self.context, self.group, workspace, self.recorder, self._shared)
        source = self.location.source(task_folders, is_shared="" in self._shared)
        channel = self.retry_store(lambda: Channel(self.context.scratch))
        checkpoints = Checkpoints(
            self.context, task_folders, source, part, self.lasting, channel, self.recorder.check
        )
        part.start(checkpoints)
        ending = self._run_command(workspace, restored, checkpoints, channel)
        part.has_ended = True
        if ending.outcome is Outcome.DONE:
            self._store_working_folder(ending)
        self.console.close(give_up=lambda: self.notices.expired)
        return ending

    def _end(self, ending: Ending) -> End:
        while True:
            is_lost = self.group.lost or self.notices.expired
            self.retry_store(self.claim.renew)
            if end := self.claim.attempt.end:
                return end
            if is_lost:
                reason = "node 0 is lost" if self.group.lost else self.notices.cause
                return End(Outcome.INTERRUPTED, Exit.AGAIN, reason, time.time())
            time.sleep(0.1)
