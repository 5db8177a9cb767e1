"""One attempt: claim the key, restore, run the command, upload, and say whether to run again."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from respot import folders
from respot.attempt.claim import Claim, SupersededError
from respot.attempt.command import Command
from respot.attempt.console import Console
from respot.attempt.environment import environment_for, require_secrets, secret_values
from respot.attempt.events import Events
from respot.attempt.identity import Identity, identify
from respot.attempt.notices import NoticedError, Notices
from respot.attempt.options import Options
from respot.attempt.outputs import fetch_output, upload_output
from respot.attempt.own_runs import OwnRuns
from respot.attempt.own_saves import OwnSaves
from respot.attempt.patience import Patience
from respot.attempt.recorder import Recorder
from respot.attempt.restore import restore
from respot.attempt.supervisor import Supervisor
from respot.attempt.trackers import Trackers
from respot.attempt.uploader import Uploader
from respot.attempt.watcher import Watcher
from respot.attempt.workspace import Workspace, take_workspace
from respot.errors import RespotError, StoreUnavailableError, explain
from respot.journal import rules
from respot.journal.records import Bundle, Checkpoint, Outcome, State
from respot.journal.verdict import Ending, Exit, hopeless
from respot.resume import with_resume
from respot.store import code, inputs
from respot.store.heartbeat import this_process
from respot.store.journal import Journal
from respot.store.location import open_store
from respot.store.meter import Meter
from respot.store.objects import Store
from respot.store.runs import Opened, read_opened
from respot.tracking.sync import remember_settings


def run_attempt(options: Options) -> int:
    """Return the exit code for the orchestrator."""
    notices = Notices(options.grace, options.time_limit)
    console = Console(secret_values(options))
    try:
        return _claim_and_run(options, notices, console)
    except StoreUnavailableError as error:
        console.say(str(error))
        return Exit.STORE_UNAVAILABLE
    except (RespotError, OSError) as error:
        console.say(explain(error))
        return Exit.SETUP_ERROR


def _claim_and_run(options: Options, notices: Notices, console: Console) -> int:
    identity = identify(options.key, os.environ)
    if identity.note:
        console.say(identity.note)
    _command(options, None)  # A fault in the resume arguments shows now, not at the first resume.
    if options.cloud:
        from respot.attempt.clouds import watch_cloud

        watch_cloud(options.cloud, options.cloud_endpoint, notices.give, console.say)
    patiently = Patience(options.store_timeout, notices, console)
    store = patiently(lambda: open_store(options.store, write=True))
    sources = patiently(lambda: _find_sources(store, options))
    journal = Journal(store, identity.key)
    state = patiently(lambda: _claim(journal, identity, options, sources, console))
    if finished := state.output:
        console.say(f"{identity.key} has already finished, so the command does not run")
        if output := options.output:
            patiently(lambda: fetch_output(store, finished, output))
        return Exit.DONE
    with tempfile.TemporaryDirectory(prefix="respot-", ignore_cleanup_errors=True) as scratch:
        claim = Claim(journal, state)
        recorder = Recorder(claim, console, Path(scratch))
        trackers = Trackers(options, claim, Path(scratch), recorder, console)
        with closing(recorder), closing(trackers):
            recorder.start()
            parts = (recorder, trackers, OwnRuns(claim, Path(scratch)), notices, console, patiently)
            return _Attempt(options, claim, Path(scratch), *parts).run(sources)


def _command(options: Options, resume_from: Path | None) -> Sequence[str]:
    if options.resume_args is None:
        return options.command
    path = str(resume_from) if resume_from else None
    try:
        return with_resume(options.command, options.resume_args, path)
    except ValueError as error:
        raise RespotError(f"--resume-args: {error}") from None


def _find_sources(store: Store, options: Options) -> list[inputs.Source]:
    """Check that the code and the inputs are there, before the journal is touched."""
    if options.code:
        code.require_code(store, options.code)
    wanted = inputs.get_inputs(store, options.inputs) if options.inputs else []
    return [inputs.resolve(store, item, lambda key: Journal(store, key).state()) for item in wanted]


def _claim(
    journal: Journal,
    identity: Identity,
    options: Options,
    sources: Sequence[inputs.Source],
    console: Console,
) -> State:
    read = inputs.fingerprint((s.path, s.content) for s in sources)
    if journal.state().inputs not in ("", read):
        console.say("the inputs are not the ones that earlier attempts read; starting afresh")
    return journal.append(
        "claim",
        lambda state, number: rules.claim(
            state,
            this_process(identity.orchestrator_id),
            after=number,
            label=options.label or state.label or identity.key,
            inputs=read,
            code=options.code or "",
            salt=os.urandom(16).hex(),
            now=time.time(),
        ),
    )


@dataclass
class _Attempt:
    options: Options
    claim: Claim
    scratch: Path
    recorder: Recorder
    trackers: Trackers
    own_runs: OwnRuns
    notices: Notices
    console: Console
    patiently: Patience
    workspace: Workspace | None = None
    output: Bundle | None = None

    def run(self, sources: Sequence[inputs.Source]) -> int:
        try:
            ending = hopeless(self.claim.state, self.options.policy) or self._work(sources)
        except NoticedError:
            ending = Ending(Outcome.INTERRUPTED, f"{self.notices.cause} during start-up")
        except (SupersededError, StoreUnavailableError):
            raise
        except (RespotError, OSError) as error:
            ending = Ending(Outcome.SETUP_ERROR, explain(error))
        return self._end(ending)

    def _work(self, sources: Sequence[inputs.Source]) -> Ending:
        options, claim, console = self.options, self.claim, self.console
        require_secrets(options)
        workspace = take_workspace(options, claim.key, claim.number, self._waiting_for)
        self.workspace = workspace
        resumed = self.patiently(lambda: self._set_up(workspace, sources))
        resume_from = workspace.checkpoints / resumed.name if resumed else None
        folder, kept = workspace.checkpoints, [c.name for c in claim.state.checkpoints]
        uploader = Uploader(claim, workspace, options.keep, self.recorder, self.notices, console)
        watcher = Watcher(folder, options.format, options.companions, resumed, uploader, console)
        own_saves = OwnSaves(folder, options.companions, options.keep, kept, uploader)
        events = Events(self.scratch, self.recorder, own_saves, self.own_runs, console)
        console.read_metrics(options.metrics, self.recorder.keep_printed)
        opened = self.patiently(self._set_up_tracking)
        self._check()
        command = Command(
            _command(options, resume_from),
            workspace.cwd,
            environment_for(options, claim, workspace, self.scratch, resume_from, opened),
            console.pipes(),
            lock=workspace.lock,
            scratch=self.scratch,
        )
        self.recorder.phase = "running"
        with closing(command):
            supervisor = Supervisor(
                options, command, events, watcher, self.trackers, claim, self.notices, console
            )
            ending = supervisor.run()
        self.recorder.phase = "uploading"
        supervisor.take_last_save(finished=ending.outcome is Outcome.DONE)
        self.patiently(uploader.finish)
        console.close(give_up=lambda: self.notices.expired)
        if ending.outcome is Outcome.DONE:
            older = (watcher if watcher.enabled else own_saves).older_checkpoints()
            known = self.patiently(uploader.known)
            self.output = self.patiently(
                lambda: upload_output(claim, workspace, older, known, console)
            )
        return ending

    def _set_up(self, workspace: Workspace, sources: Sequence[inputs.Source]) -> Checkpoint | None:
        """Fill the workspace, and return the checkpoint to resume from."""
        workspace.clear()
        if self.options.code:
            code.get_code(self.claim.store, self.options.code, workspace.cwd)
        size = sum(source.size for source in sources)
        meter = Meter("fetching the inputs", size, self.console.say, self._check)
        for source in sources:
            source.fetch(workspace.root / folders.INPUTS / source.path, meter)
        workspace.checkpoints.mkdir(parents=True, exist_ok=True)
        resumed = restore(self.claim, workspace, self.console, self._check)
        workspace.output.mkdir(parents=True, exist_ok=True)
        return resumed

    def _set_up_tracking(self) -> dict[str, Opened]:
        """Leave `sync` the settings, and find the runs that earlier attempts opened."""
        claim, options = self.claim, self.options
        remember_settings(claim.store, claim.key, options.tracking, {**os.environ, **options.env})
        return read_opened(claim.store, claim.state.wandb_id)

    def _end(self, ending: Ending) -> int:
        def close(state: State) -> State:
            return rules.end(state, ending, self.options.policy, self.output, time.time())

        self.patiently(self.recorder.flush)
        attempt = self.patiently(lambda: self.claim.append("end", close)).attempt
        assert attempt and attempt.end
        end = attempt.end
        self.own_runs.flush()
        self.trackers.finish(end, self.notices)
        reason = f": {end.reason}" if end.reason else ""
        self.console.say(
            f"attempt {attempt.number} {end.outcome.value}{reason} (exit {end.exit_code})"
        )
        with suppress(RespotError, OSError):
            self.recorder.flush()
        # A failed task's folder stays, to be looked at. So does the output of a bare command.
        if self.workspace and self.options.code and not self.claim.state.failed:
            with suppress(OSError):
                self.workspace.clear()
        return end.exit_code

    def _check(self) -> None:
        self.notices.check()
        self.claim.check()

    def _waiting_for(self, folder: Path) -> None:
        self.console.say_once(f"waiting for an earlier attempt's processes to leave {folder}")
        self._check()
