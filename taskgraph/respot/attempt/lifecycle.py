"""One attempt on one node: restore, run the command, upload, and say whether to run again."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from respot.attempt.checkpoints.early_upload import LargeFileFinder
from respot.attempt.checkpoints.own_loop import OwnLoopSource
from respot.attempt.checkpoints.restore import restore
from respot.attempt.checkpoints.uploader import Uploader
from respot.attempt.checkpoints.watched_folder import WatchedFolderSource
from respot.attempt.claim import Claim, SupersededError
from respot.attempt.console import Console
from respot.attempt.environment import environment_for, node_variables, require_secrets
from respot.attempt.messages import TrainerMessages
from respot.attempt.nodes.files import FileCollector, FileSender
from respot.attempt.nodes.group import CutShortError, NodeGroup
from respot.attempt.notices import NoticedError, Notices
from respot.attempt.outputs import upload_output
from respot.attempt.process.command import Command
from respot.attempt.process.open_files import OpenFiles
from respot.attempt.recording.recorder import Recorder
from respot.attempt.recording.script_runs import ScriptRuns
from respot.attempt.recording.sender import SenderControl
from respot.attempt.store_retry import StoreRetry
from respot.attempt.supervisor import Supervisor
from respot.attempt.workspace import Workspace, take_workspace
from respot.base import folders
from respot.base.errors import RespotError, StoreUnavailableError, explain
from respot.journal import rules
from respot.journal.records import Checkpoint, End, FileSet, Outcome, State
from respot.journal.retries import Ending, Exit, reason_to_stop
from respot.settings.exec import ExecSettings
from respot.shell.resume_args import with_resume
from respot.store import inputs, project_copy
from respot.store.progress import Meter
from respot.store.wandb_runs import Opened, read_opened
from respot.tracking.sync import remember_settings


def command_for(options: ExecSettings, resume_from: Path | None) -> Sequence[str]:
    if options.resume_args is None:
        return options.command
    path = str(resume_from) if resume_from else None
    try:
        return with_resume(options.command, options.resume_args, path)
    except ValueError as error:
        raise RespotError(f"--resume-args: {error}") from None


@dataclass(eq=False, repr=False)
class Node(ABC):
    options: ExecSettings
    claim: Claim
    gang: NodeGroup
    scratch: Path
    recorder: Recorder
    trackers: SenderControl
    own_runs: ScriptRuns
    notices: Notices
    console: Console
    retry_store: StoreRetry
    workspace: Workspace | None = None

    def run(self, sources: Sequence[inputs.Source]) -> int:
        try:
            ending = reason_to_stop(self.claim.state, self.options.policy) or self._work(sources)
        except NoticedError:
            ending = Ending(Outcome.INTERRUPTED, f"{self.notices.cause} during start-up")
        except CutShortError as error:
            ending = error.ending
        except (SupersededError, StoreUnavailableError):
            raise
        except (RespotError, OSError) as error:
            ending = Ending(Outcome.SETUP_ERROR, explain(error))
        self.retry_store(self.recorder.flush)
        end = self._end(self.gang.conclude(ending))
        self.own_runs.flush()
        self.trackers.finish(end, self.notices)
        reason = f": {end.reason}" if end.reason else ""
        self.console.say(
            f"attempt {self.claim.number} {end.outcome.value}{reason} (exit {end.exit_code})"
        )
        with suppress(RespotError, OSError):
            self.recorder.flush()
        # A failed task's folder stays, to be looked at. So does the output of a bare command.
        if self.workspace and self.options.code and not self.claim.state.failed:
            with suppress(OSError):
                self.workspace.clear()
        return end.exit_code

    @abstractmethod
    def _restore(self, workspace: Workspace) -> Checkpoint | None: ...

    @abstractmethod
    def _train(self, workspace: Workspace, resumed: Checkpoint | None) -> Ending: ...

    @abstractmethod
    def _end(self, ending: Ending) -> End: ...

    def _work(self, sources: Sequence[inputs.Source]) -> Ending:
        require_secrets(self.options)
        self.workspace = workspace = take_workspace(
            self.options, self.claim.key, self.claim.number, self._waiting_for
        )
        return self._train(workspace, self.retry_store(lambda: self._set_up(workspace, sources)))

    def _set_up(self, workspace: Workspace, sources: Sequence[inputs.Source]) -> Checkpoint | None:
        """Fill the workspace, and return the checkpoint to resume from."""
        workspace.clear()
        if self.options.code:
            project_copy.get_code(self.claim.store, self.options.code, workspace.cwd)
        size = sum(source.size for source in sources)
        meter = Meter("fetching the inputs", size, self.console.say, self._check)
        for source in sources:
            source.fetch(workspace.root / folders.INPUTS / source.path, meter)
        workspace.checkpoints.mkdir(parents=True, exist_ok=True)
        resumed = self._restore(workspace)
        workspace.output.mkdir(parents=True, exist_ok=True)
        return resumed

    def _start(
        self,
        workspace: Workspace,
        resumed: Checkpoint | None,
        watcher: WatchedFolderSource,
        saves: OwnLoopSource,
        scout: LargeFileFinder | None = None,
    ) -> Supervisor:
        options, claim, console = self.options, self.claim, self.console
        events = TrainerMessages(
            self.scratch, self.recorder, saves, watcher, self.own_runs, self.notices, console
        )
        self.gang.own_activity = lambda: max(console.last_output, events.last_event)
        console.read_metrics(options.metrics, self.recorder.keep_printed)
        opened = self.retry_store(self._set_up_tracking)
        self.gang.start(resumed.files.path if resumed else "", self._check)
        self._check()
        resume_from = workspace.checkpoints / resumed.name if resumed else None
        environment = environment_for(options, claim, workspace, self.scratch, resume_from, opened)
        command = Command(
            command_for(options, resume_from),
            workspace.cwd,
            environment | node_variables(options, self.gang.host, environment),
            console.pipes(),
            started=options.keeper,
            lock=workspace.lock,
            scratch=self.scratch,
        )
        self.recorder.phase, claim.ready = "running", time.time()
        parts = (self.trackers, claim, self.gang, self.notices, console)
        return Supervisor(options, command, events, watcher, scout, *parts)

    def _set_up_tracking(self) -> dict[str, Opened]:
        """Leave `sync` the settings, and find the runs that earlier attempts opened."""
        claim, options = self.claim, self.options
        remember_settings(claim.store, claim.key, options.tracking, options.environment)
        return read_opened(claim.store, claim.state.wandb_id)

    def _marker(self, workspace: Workspace) -> Path:
        """Node 0 makes it. Another node that sees it shares the checkpoint folder."""
        assert self.claim.state.attempt
        return workspace.checkpoints / f".respot-node-0-{self.claim.state.attempt.gang[0]}"

    def _check(self) -> None:
        self.notices.check()
        self.claim.check()
        if trouble := self.gang.trouble:
            raise CutShortError(trouble)

    def _waiting_for(self, folder: Path) -> None:
        self.console.say_once(f"waiting for an earlier attempt's processes to leave {folder}")
        self._check()


class FirstNode(Node):
    """The only node, or node 0. It alone writes the journal."""

    _output: FileSet | None = None

    def _restore(self, workspace: Workspace) -> Checkpoint | None:
        if self.gang.reports:
            for stale in workspace.checkpoints.glob(".respot-node-0-*"):
                stale.unlink()
            self._marker(workspace).touch()
            self.gang.tell(marked=True)
        return restore(self.claim, workspace, self.console, self._check)

    def _train(self, workspace: Workspace, resumed: Checkpoint | None) -> Ending:
        options, claim, console = self.options, self.claim, self.console
        folder = workspace.checkpoints
        others = FileCollector(claim, self.gang, self.notices)
        uploader = Uploader(
            claim, workspace, options.keep, self.recorder, others, self.notices, console
        )
        watcher = WatchedFolderSource(
            folder, options.format, options.companions, resumed, uploader, console
        )
        saves = OwnLoopSource(
            folder, options, claim.state, uploader.offer, lambda: uploader.sending
        )
        supervisor = self._start(
            workspace, resumed, watcher, saves, LargeFileFinder(folder, uploader.start_early)
        )
        with closing(supervisor.command):
            ending = supervisor.run()
        self.recorder.phase = "uploading"
        supervisor.take_last_save(finished=ending.outcome is Outcome.DONE)
        ending = self.gang.conclude(ending)
        self.retry_store(uploader.finish)
        console.close(give_up=lambda: self.notices.expired)
        if ending.outcome is Outcome.DONE:
            older = (watcher if watcher.enabled else saves).older_checkpoints()
            known = self.retry_store(uploader.known)
            self._output = self.retry_store(
                lambda: upload_output(claim, workspace, older, known, others, console)
            )
        return ending

    def _end(self, ending: Ending) -> End:
        output = self._output if ending.outcome is Outcome.DONE else None

        def close(state: State) -> State:
            return rules.end(state, ending, self.options.policy, output, time.time())

        attempt = self.retry_store(lambda: self.claim.append("end", close)).attempt
        assert attempt and attempt.end
        return attempt.end


class OtherNode(Node):
    """Any other node. It stores its files when node 0 asks, and ends as the journal says."""

    def _restore(self, workspace: Workspace) -> Checkpoint | None:
        if not workspace.is_fresh:
            self.gang.await_all(lambda report: report.marked, self._check)
            if self._marker(workspace).exists():
                self.gang.await_all(lambda report: report.restored is not None, self._check)
                self.claim.renew()
                return self.claim.state.checkpoint
        return restore(self.claim, workspace, self.console, self._check)

    def _train(self, workspace: Workspace, resumed: Checkpoint | None) -> Ending:
        options, claim, console = self.options, self.claim, self.console
        folder = workspace.checkpoints
        part = FileSender(claim, self.gang, workspace, options.companions, self.recorder, console)
        watcher = WatchedFolderSource(
            folder, options.format, options.companions, resumed, None, console
        )
        saves = OwnLoopSource(
            folder, options, claim.state, lambda save: part.saved(save.step), lambda: part.sending
        )
        saves.tidies = not self._marker(workspace).exists()
        supervisor = self._start(workspace, resumed, watcher, saves)
        part.writing = OpenFiles(supervisor.command.root).writing
        with closing(supervisor.command):
            ending = supervisor.run()
            part.killed_at = None if supervisor.left_calmly else time.time()
        self.recorder.phase = "uploading"
        supervisor.take_last_save(finished=False)
        part.has_ended = True
        console.close(give_up=lambda: self.notices.expired)
        return ending

    def _end(self, ending: Ending) -> End:
        while True:
            is_lost = self.gang.lost or self.notices.expired
            self.retry_store(self.claim.renew)
            if (attempt := self.claim.state.attempt) and attempt.end:
                return attempt.end
            if is_lost:
                reason = "node 0 is lost" if self.gang.lost else self.notices.cause
                return End(Outcome.INTERRUPTED, Exit.AGAIN, reason, time.time())
            time.sleep(0.1)
