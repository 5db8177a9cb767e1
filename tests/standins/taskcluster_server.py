"""A stand-in for Taskcluster's queue, index, secrets and auth services, its proxy and its bucket.

It follows the services' source, for the calls that respot makes. A client is known by the id in its
Hawk header, whose signature is not checked. Listings have pages of three.
"""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qs, quote, unquote, urlsplit

from respot.base.units import parse_time
from respot.orchestrators.taskcluster.ids import task_id, timestamp
from tests.outside_data import schema_errors
from tests.standins.proxy import Server

PAGE = 3
RESOLVED = ("completed", "failed", "exception")
RERUN = ("worker-shutdown", "claim-expired", "intermittent-task")
PRIORITIES = ["highest", "very-high", "high", "medium", "low", "very-low", "lowest"]
DEFAULTS = {"schedulerId": "-", "projectId": "none", "priority": "lowest", "retries": 5}
DEFAULTS |= {"dependencies": [], "requires": "all-completed", "routes": [], "scopes": []}
DEFAULTS |= {"tags": {}, "extra": {}}


class Refusal(Exception):
    pass


@dataclass
class Task:
    id: str
    definition: dict
    retries: int
    deadline: float
    runs: list = field(default_factory=list)
    artifacts: dict = field(default_factory=dict)  # by run and name

    @property
    def name(self):
        return self.definition["metadata"]["name"]

    @property
    def state(self):
        return self.runs[-1]["state"] if self.runs else "unscheduled"

    @property
    def reasons(self):
        return [run.get("reasonResolved") for run in self.runs]

    def status(self):
        status = {"taskId": self.id, "state": self.state, "retriesLeft": self.retries}
        status |= {"deadline": timestamp(self.deadline), "expires": self.definition["expires"]}
        return {"status": status | {"runs": [dict(run) for run in self.runs]}}


class Taskcluster(Server):
    def __init__(self):
        super().__init__(self._answer)
        self.tasks, self.index, self.secrets, self.bucket = {}, {}, {}, {}
        self.clients, self.roles = {"laptop": ["*"]}, {}
        self.fault = lambda request: (
            None
        )  # It may answer in the service's place, or hold a request.
        self.on_create = lambda task: None
        self.lock = threading.RLock()
        self._dependants = {}

    @property
    def environment(self):
        return {
            "TASKCLUSTER_ROOT_URL": self.url,
            "TASKCLUSTER_CLIENT_ID": "laptop",
            "TASKCLUSTER_ACCESS_TOKEN": "dummy-token",
        }

    def enter_a_run(self):
        """The environment of a task that has been claimed, and may read anything."""
        about = {"name": "t", "description": "", "owner": "t", "source": "https://t.invalid/"}
        dates = {"created": timestamp(time.time()), "deadline": timestamp(time.time() + 3600)}
        definition = {"taskQueueId": "p/q", "scopes": ["queue:*"], "payload": {}, "metadata": about}
        self.create(task_id("t"), definition | dates)
        task, run, client = self.claim("p/q")
        return {
            "TASK_ID": task.id,
            "RUN_ID": str(run),
            "TASKCLUSTER_PROXY_URL": f"{self.url}/proxy/{client}",
        }

    def named(self, name):
        with self.lock:
            return [task for task in self.tasks.values() if task.name == name]

    def create(self, name, definition, scopes=("*",)):
        self._validate("create-task-request", definition)
        task = DEFAULTS | {"taskGroupId": name} | definition
        if task["payload"]:
            is_docker = "image" in task["payload"]
            kind = "docker-worker-payload" if is_docker else "generic-worker-multiuser-posix"
            self._validate(kind, task["payload"])
        higher = PRIORITIES[: PRIORITIES.index(task["priority"]) + 1]
        self._require(
            scopes,
            *task["scopes"],
            *(f"queue:route:{route}" for route in task["routes"]),
            f"queue:create-task:project:{task['projectId']}",
            f"queue:scheduler-id:{task['schedulerId']}",
            [f"queue:create-task:{priority}:{task['taskQueueId']}" for priority in higher],
        )
        now, deadline = time.time(), parse_time(task["deadline"])
        task.setdefault("expires", timestamp(deadline + 365 * 86400))
        if abs(parse_time(task["created"]) - now) > 900 or not now < deadline < now + 5 * 86400:
            raise Refusal(400, "Created or deadline is out of range")
        if parse_time(task["expires"]) < deadline:
            raise Refusal(400, "Expires cannot be before the deadline")
        if name in self.tasks:
            if self.tasks[name].definition != task:
                raise Refusal(409, f"taskId `{name}` already used by another task.")
        else:
            group = self.tasks.get(
                next(iter(self._dependants.get(("group", task["taskGroupId"]), [])), "")
            )
            if group and group.definition["schedulerId"] != task["schedulerId"]:
                raise Refusal(409, "Task group contains tasks with another schedulerId")
            for need in map(self.tasks.get, task["dependencies"]):
                if not need or parse_time(need.definition["expires"]) < deadline:
                    raise Refusal(400, "`task.dependencies` references missing or expiring tasks")
            self.tasks[name] = Task(name, task, task["retries"], deadline)
            for need in (*task["dependencies"], ("group", task["taskGroupId"])):
                self._dependants.setdefault(need, []).append(name)
            self.on_create(self.tasks[name])
        self._schedule(self.tasks[name])
        return self.tasks[name]

    def claim(self, queue):
        """The next pending run of a queue, with the id of a client that has its scopes."""
        with self.lock:
            for task in self.tasks.values():
                if task.state == "pending" and task.definition["taskQueueId"] == queue:
                    task.runs[-1] |= {"state": "running", "started": timestamp(time.time())}
                    run = f"{task.id}/{len(task.runs) - 1}"
                    own = [
                        f"queue:{right}:{run}"
                        for right in ("create-artifact", "resolve-task", "reclaim-task")
                    ]
                    client = f"task-{run.replace('/', '-')}"
                    self.clients[client] = [*own, *task.definition["scopes"]]
                    return task, len(task.runs) - 1, client
        return None

    def resolve(self, task, state, reason, run=None):
        with self.lock:
            if task.state in RESOLVED or run not in (None, len(task.runs) - 1):
                return
            if not task.runs:
                self._add_run(task)
            task.runs[-1] |= {
                "state": state,
                "reasonResolved": reason,
                "resolved": timestamp(time.time()),
            }
            if reason in RERUN and task.retries and len(task.runs) < 50:
                task.retries -= 1
                self._add_run(task)
            for name in self._dependants.get(task.id, ()):
                self._schedule(self.tasks[name])

    def expire(self):
        with self.lock:
            for task in list(self.tasks.values()):
                if task.deadline < time.time():
                    self.resolve(task, "exception", "deadline-exceeded")

    def _add_run(self, task):
        task.runs.append(
            {"runId": len(task.runs), "state": "pending", "scheduled": timestamp(time.time())}
        )

    def _schedule(self, task):
        enough = RESOLVED if task.definition["requires"] == "all-resolved" else ("completed",)
        needs = (self.tasks[name] for name in task.definition["dependencies"])
        if not task.runs and all(need.state in enough for need in needs):
            self._add_run(task)

    def _answer(self, request):
        if reply := self.fault(request):
            return reply
        url = urlsplit(request.path)
        if url.path.startswith("/bucket/"):
            return self._bucket(request, url.path)
        proxied, service, route = re.fullmatch(
            r"(?:/proxy/([^/]+))?/api/(\w+)/v1/(.*)", url.path
        ).groups()
        hawk = re.search(r'id="([^"]+)"', request.headers.get("authorization", ""))
        client = proxied or (hawk and hawk[1])
        try:
            with self.lock:
                if client and client not in self.clients:
                    raise Refusal(401, "no such clientId exists")
                scopes = self._expand(self.clients.get(client, []))
                body = json.loads(request.body) if request.body else parse_qs(url.query)
                parts = [unquote(part) for part in route.split("/")]
                status, reply = 200, self._call(request.method, service, parts, body, scopes)
        except Refusal as refusal:
            status, reply = refusal.args[0], {"message": f"{refusal.args[1]}\n\n---\n\n* method: x"}
        return status, {"Content-Type": "application/json"}, json.dumps(reply).encode()

    def _call(self, method, service, parts, body, scopes):
        def need(*wanted):
            self._require(scopes, *wanted)

        match method, service, *parts:
            case "GET", "auth", "scopes", "current":
                return {"scopes": scopes}
            case "GET", "secrets", "secret", name:
                need(f"secrets:get:{name}")
                return {"secret": _found(self.secrets, name)}
            case "GET", "index", "task", path:
                need(f"index:find-task:{path}")
                return _found(self.index, path)
            case "PUT", "index", "task", path:
                need(f"index:insert-task:{path}")
                if not re.fullmatch(r"([\w!~*'()%-]+\.)*[\w!~*'()%-]+", path, re.ASCII):
                    raise Refusal(400, "Invalid URL patterns")
                self.index[path] = body
                return body
            case "PUT", "queue", "task", name:
                return self.create(name, body, scopes).status()
            case "GET", "queue", "task", name:
                need(f"queue:get-task:{name}")
                return _found(self.tasks, name).definition
            case "GET", "queue", "task", name, "status":
                need(f"queue:status:{name}")
                return _found(self.tasks, name).status()
            case "POST", "queue", "task", name, "cancel":
                task = _found(self.tasks, name)
                need(
                    "queue:cancel-task:{schedulerId}/{taskGroupId}/".format(**task.definition)
                    + name
                )
                if task.deadline < time.time():
                    raise Refusal(409, "Task can't be canceled past its deadline")
                self.resolve(task, "exception", "canceled")
                return task.status()
            case "POST", "queue", "claim-work", queue:
                need(
                    f"queue:claim-work:{queue}",
                    "queue:worker-id:{workerGroup}/{workerId}".format(**body),
                )
                if not (claim := self.claim(queue)):
                    return {"tasks": []}
                credentials = {"clientId": claim[2], "accessToken": "dummy-token"}
                return {
                    "tasks": [claim[0].status() | {"runId": claim[1], "credentials": credentials}]
                }
            case "POST", "queue", "task", name, "runs", run, "completed":
                need(f"queue:resolve-task:{name}/{run}")
                self.resolve(self.tasks[name], "completed", "completed", int(run))
                return self.tasks[name].status()
            case "POST", "queue", "task", name, "runs", run, "artifacts", artifact:
                need(f"queue:create-artifact:{name}/{run}")
                return self.add_artifact(self.tasks[name], int(run), artifact, body)
            case "GET", "queue", "task", name, "runs", run, "artifacts":
                need(f"queue:list-artifacts:{name}:{run}")
                listed = sorted(
                    (n, a) for (r, n), a in self.tasks[name].artifacts.items() if r == int(run)
                )
                rest = [
                    a | {"name": n} for n, a in listed if n > body.get("continuationToken", [""])[0]
                ]
                more = {"continuationToken": rest[PAGE - 1]["name"]} if rest[PAGE:] else {}
                return {"artifacts": rest[:PAGE], **more}
            case "GET", "queue", "task", name, "runs", run, "artifact-content", artifact:
                need(f"queue:get-artifact:{artifact}")
                _found(_found(self.tasks, name).artifacts, (int(run), artifact))
                return {"storageType": "s3", "url": self.url + address(name, run, artifact)}
        raise Refusal(400, f"the stand-in has no {method} {service} {parts}")

    def add_artifact(self, task, run, name, request):
        """A run that ended with an exception may still write, as on the real queue."""
        self._validate("post-artifact-request", request)
        if not re.fullmatch("[ -~]+", name) or request["expires"] > task.definition["expires"]:
            raise Refusal(400, "Invalid name, or it expires after the task")
        before = task.artifacts.get((run, name), request)
        is_same = (
            before["contentType"] == request["contentType"]
            and before["expires"] <= request["expires"]
        )
        if task.runs[run]["state"] not in ("running", "exception") or not is_same:
            raise Refusal(409, "The run is resolved, or the artifact exists with other properties")
        task.artifacts[run, name] = request
        return {"storageType": "s3", "putUrl": self.url + address(task.id, run, name)}

    def _bucket(self, request, path):
        if request.method == "PUT":
            if "content-length" not in request.headers:
                return 501, {}, b""
            self.bucket[path] = request.headers["content-type"], request.body
            return 200, {}, b""
        kind, content = self.bucket.get(path, (None, b""))
        return (200, {"Content-Type": kind}, content) if kind else (404, {}, b"")

    def _validate(self, name, value):
        if errors := schema_errors(name, value):
            raise Refusal(400, f"Schema Validation Failed! {errors[0][:300]}")

    def _expand(self, scopes):
        return [
            *scopes,
            *(s for scope in scopes for s in self.roles.get(scope.removeprefix("assume:"), ())),
        ]

    def _require(self, scopes, *wanted):
        """A list among `wanted` is a choice."""
        exact, stems = set(scopes), tuple(scope[:-1] for scope in scopes if scope.endswith("*"))
        choices = [[item] if isinstance(item, str) else item for item in wanted]
        lacking = [c for c in choices if not any(s in exact or s.startswith(stems) for s in c)]
        if lacking:
            expression = {"AllOf": [c[0] if len(c) == 1 else {"AnyOf": c} for c in lacking]}
            said = (
                "Client ID x does not have sufficient scopes and is missing the following scopes:"
            )
            raise Refusal(403, f"{said}\n\n```\n{json.dumps(expression, indent=2)}\n```")


def address(task, run, name):
    return f"/bucket/{task}/{run}/{quote(name, safe='')}"


def _found(table, name):
    if name not in table:
        raise Refusal(404, "Resource not found")
    return table[name]
