"""A stand-in for generic-worker. It really runs each command, and gives no notice: only SIGKILL.

A docker payload's command runs like any other, with this machine's programs. An image that is a
task's artifact is fetched, and the command finds its text in $IMAGE.
"""

import itertools
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from tests.standins.taskcluster_server import address


@dataclass
class Running:
    task: object
    run: int
    folder: object
    process: subprocess.Popen | None = None

    @property
    def output(self):
        log = self.folder / "log"
        return log.read_text(errors="replace") if log.exists() else ""

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


class Workers:
    def __init__(self, queue, folder, env, slots=3):
        self.queues, self.runs = [], []
        self._queue, self._folder, self._env = queue, folder, env
        self._slots, self._stopped = threading.Semaphore(slots), threading.Event()
        self._threads = [threading.Thread(target=self._claim)]
        self._threads[0].start()

    def shut_down(self, running):
        """A spot notice: the worker kills the command, and then tells the queue."""
        with self._queue.lock:
            running.signal(signal.SIGKILL)
            self._queue.resolve(running.task, "exception", "worker-shutdown", running.run)
        running.process.wait()

    def lose_claim(self, running):
        """The worker is not heard of again. Its command may well live on."""
        self._queue.resolve(running.task, "exception", "claim-expired", running.run)

    def close(self):
        self._stopped.set()
        for thread in self._threads:
            thread.join()
        for running in self.runs[-12:]:
            print(
                f"--- {running.task.name} {running.task.id}/{running.run}\n{running.output[-1500:]}"
            )

    def _claim(self):
        for turn in itertools.count():
            if self._stopped.wait(0.02):
                return
            self._queue.expire()
            if self.queues and self._slots.acquire(blocking=False):
                if claim := self._queue.claim(self.queues[turn % len(self.queues)]):
                    self._threads.append(threading.Thread(target=self._work, args=claim))
                    self._threads[-1].start()
                else:
                    self._slots.release()

    def _work(self, task, run, client):
        payload, queue = task.definition["payload"], self._queue
        running = Running(task, run, self._folder / f"{task.id}-{run}")
        running.folder.mkdir(parents=True)
        env = self._env | payload.get("env", {}) | {"TASK_ID": task.id, "RUN_ID": str(run)}
        env |= {"TASK_GROUP_ID": task.definition["taskGroupId"], "TASKCLUSTER_ROOT_URL": queue.url}
        if payload.get("features", {}).get("taskclusterProxy"):
            env["TASKCLUSTER_PROXY_URL"] = f"{queue.url}/proxy/{client}"
        limit, code = time.monotonic() + payload["maxRunTime"], 0
        if isinstance(image := payload.get("image"), dict):
            env["IMAGE"] = self._image(task, image)
            code = int(not env["IMAGE"])
        for command in [payload["command"]] if "image" in payload else payload["command"]:
            code = code or self._execute(running, command, env, limit)
        with queue.lock:
            name = "public/logs/live_backing.log"
            task.artifacts[run, name] = {"contentType": "text/plain"}
            queue.bucket[address(task.id, run, name)] = "text/plain", running.output.encode()
            if code in payload.get("onExitStatus", {}).get("retry", ()):
                queue.resolve(task, "exception", "intermittent-task", run)
            else:
                queue.resolve(task, *["failed" if code else "completed"] * 2, run)
        self._slots.release()

    def _image(self, task, image):
        """It must be of a dependency's latest run."""
        if image["taskId"] not in task.definition["dependencies"]:
            return ""
        run = len(self._queue.tasks[image["taskId"]].runs) - 1
        _, body = self._queue.bucket.get(address(image["taskId"], run, image["path"]), ("", b""))
        return body.decode()

    def _execute(self, running, command, env, limit):
        # Each run has a machine of its own, and so its own /tmp.
        command = [word.replace("/tmp/respot-", f"{running.folder}/respot-") for word in command]
        with (running.folder / "log").open("ab") as log:
            try:
                running.process = subprocess.Popen(
                    command,
                    cwd=running.folder,
                    env=env,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                log.write(str(error).encode())
                return 1
        if running not in self.runs:
            self.runs.append(running)
        while running.process.poll() is None:
            if self._stopped.wait(0.02) or time.monotonic() > limit:
                running.signal(signal.SIGKILL)
                running.process.wait()
        return running.process.returncode
