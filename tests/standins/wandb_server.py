"""A loopback stand-in for W&B's server: enough for the real SDK to init, resume, log, finish.

It records what arrives, so it shows what the SDK sends, not what the real server would keep.
It takes small artifacts. `wandb.Api` queries get a 400 that names the operation.
Use `with StandIn() as server:` and point WANDB_BASE_URL at `server.url`.
"""

from __future__ import annotations

import gzip
import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import quote, unquote

Json = dict[str, Any]
ENTITY = "tester"
HISTORY, SUMMARY = "wandb-history.jsonl", "wandb-summary.json"
EVENTS, CONSOLE = "wandb-events.jsonl", "output.log"


@dataclass
class Fault:
    """How to misbehave on each request whose path contains `path`."""

    status: int = 0  # answer with this HTTP status
    hang: bool = False  # hold the request until the fault is replaced, then drop it
    path: str = ""


@dataclass
class Run:
    """All that arrived for one run id."""

    project: str
    id: str
    fields: Json = field(default_factory=dict)  # displayName, groupName, tags, config, ...
    streams: dict[str, dict[int, str]] = field(default_factory=dict)  # file -> offset -> line
    received: list[Json] = field(default_factory=list)  # every history row, in order of arrival
    collisions: int = 0  # history lines sent to an offset that held a different line
    signals: list[Json] = field(default_factory=list)  # exit codes and preemption marks
    files: dict[str, str] = field(default_factory=dict)
    deleted: bool = False  # set it to have the id refused with 409
    stopped: bool = False  # set it to press the Stop button; nothing clears it

    def lines(self, name: str) -> list[str]:
        return [line for _, line in sorted(self.streams.get(name, {}).items())]

    @property
    def history(self) -> list[Json]:
        """The rows by line offset; a later line replaces an earlier one (an assumption)."""
        return [json.loads(line) for line in self.lines(HISTORY)]

    @property
    def summary(self) -> Json:
        return dict(json.loads((self.lines(SUMMARY) or ["{}"])[-1]))

    def absorb(self, body: Json) -> None:
        """Record one file_stream request."""
        for name, chunk in (body.get("files") or {}).items():
            stream = self.streams.setdefault(name, {})
            for offset, line in enumerate(chunk["content"], chunk.get("offset", 0)):
                if name == HISTORY:
                    self.received.append(json.loads(line))
                    self.collisions += stream.get(offset, line) != line
                stream[offset] = line
        if signal := {k: v for k, v in body.items() if k in ("exitcode", "preempting")}:
            self.signals.append(signal)

    def bucket(self) -> Json:
        """The run as GraphQL describes it, resume status included."""
        config, entity = self.fields.get("config", "{}"), self.fields.get("entity") or ENTITY
        return {
            "id": f"{self.project}/{self.id}",
            "name": self.id,
            "displayName": self.fields.get("displayName", self.id),
            "project": {"name": self.project, "entity": {"name": entity}},
            "tags": self.fields.get("tags", []),
            "config": config,
            "wandbConfig": json.dumps(json.loads(config).get("_wandb", {}).get("value", {})),
            "summaryMetrics": json.dumps(self.summary),
            "historyLineCount": len(self.lines(HISTORY)),
            "historyTail": json.dumps(self.lines(HISTORY)[-1:]),
            "eventsLineCount": len(self.lines(EVENTS)),
            "eventsTail": json.dumps(self.lines(EVENTS)[-1:]),
            "logLineCount": len(self.lines(CONSOLE)),
        }


class StandIn(ThreadingHTTPServer):
    """The server. It listens on 127.0.0.1 only and keeps no credentials."""

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs: dict[str, Run] = {}  # by "project/id"
        self.artifacts: list[Json] = []  # what created each, with its `files` and its `state`
        self.operations: list[tuple[str, Json]] = []  # GraphQL names and variables, in order
        self.fault = Fault()
        self.lock = threading.Condition()

    def __enter__(self) -> StandIn:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc: object) -> None:
        self.set_fault()
        self.shutdown()
        self.server_close()

    def set_fault(self, status: int = 0, hang: bool = False, path: str = "") -> None:
        """Start misbehaving or, with no arguments, stop."""
        with self.lock:
            self.fault = Fault(status, hang, path)
            self.lock.notify_all()

    def answer(self, path: str, body: bytes) -> tuple[int, Json] | None:
        """The status and JSON for one request, or None to drop the connection."""
        with self.lock:
            fault = self.fault
            if fault.path in path and fault.hang:
                self.lock.wait_for(lambda: self.fault is not fault)
                return None
            if fault.path in path and fault.status:
                return _error(fault.status, "injected fault")
            if path == "/graphql":
                return self._graphql(json.loads(body))
            if path.startswith("/artifact/"):
                _, _, number, name = path.split("/", 3)
                self.artifacts[int(number)]["files"][name] = body.decode(errors="replace")
                return 200, {}
            match = re.fullmatch(r"/(files|upload)/[^/]+/([^/]+/[^/]+)/(.+)", path)
            if not match or match[2] not in self.runs:
                return _error(404, "not found")
            if match[1] == "files":
                self.runs[match[2]].absorb(json.loads(body))
            else:
                self.runs[match[2]].files[match[3]] = body.decode(errors="replace")
            return 200, {"exitcode": None, "limits": {}, "stopped": self.runs[match[2]].stopped}

    def _graphql(self, request: Json) -> tuple[int, Json]:
        match = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])
        operation, args = match[1] if match else "", request.get("variables") or {}
        self.operations.append((operation, args))
        project = args.get("project") or args.get("projectName") or "uncategorized"
        name = next(filter(None, map(args.get, ("name", "runName", "run", "runId"))), "")
        key = args.get("id") or f"{project}/{name}"
        run = self.runs.get(key)
        data: Json
        if operation == "UpsertBucket":
            if run and run.deleted:
                return _error(409, f"run {run.id} was deleted; its id cannot be used again")
            run = self.runs.setdefault(key, Run(project, name))
            run.fields.update({k: v for k, v in args.items() if v is not None})
            data = {"upsertBucket": {"bucket": run.bucket()}}
        elif operation == "RunResumeStatus":
            data = {"model": {"bucket": run.bucket() if run and not run.deleted else None}}
        elif operation == "CreateRunFiles":
            base = f"{self.url}/upload/{ENTITY}/{quote(key)}"
            files = [{"name": f, "uploadUrl": f"{base}/{quote(f)}"} for f in args["files"]]
            data = {"createRunFiles": {"runID": key, "uploadHeaders": [], "files": files}}
        elif "Artifact" in operation and (answer := self._artifact(operation, args)):
            data = answer
        elif operation == "RunStoppedStatus":
            data = {"project": {"run": {"stopped": bool(run and run.stopped)}}}
        elif "__type(" in request["query"]:  # older SDKs probe the schema
            aliases = re.findall(r"(\w+):\s*__type", request["query"])
            data = {alias: {"fields": [], "inputFields": []} for alias in aliases}
        elif "viewer" in request["query"] or "serverInfo" in request["query"]:
            user = {"id": ENTITY, "entity": ENTITY, "username": ENTITY, "flags": "{}"}
            data = {"viewer": {**user, "teams": {"edges": []}}, "serverInfo": {"features": []}}
        else:
            return _error(400, f"the stand-in does not implement {operation}")
        return 200, {"data": data}

    def _artifact(self, operation: str, args: Json) -> Json | None:
        def upload(number: str, name: str) -> Json:
            return {"uploadUrl": f"{self.url}/artifact/{number}/{quote(name)}", "uploadHeaders": []}

        if operation == "CreateArtifact":
            self.artifacts.append({**args["input"], "files": {}, "state": "PENDING"})
            made = {"id": str(len(self.artifacts) - 1), "state": "PENDING", "artifactSequence": {}}
            return {"createArtifact": {"artifact": made}}
        if operation in ("CreateArtifactManifest", "UpdateArtifactManifest"):
            number = args.get("artifactID") or args["artifactManifestID"]
            file = {"id": number, **upload(number, "wandb_manifest.json")}
            field = operation[0].lower() + operation[1:]
            return {field: {"artifactManifest": {"id": number, "file": file}}}
        if operation == "CreateArtifactFiles":
            nodes = [
                {**upload(f["artifactID"], f["name"]), "artifact": {"id": f["artifactID"]}}
                for f in args.get("input", args)["artifactFiles"]
            ]
            return {"createArtifactFiles": {"files": {"edges": [{"node": n} for n in nodes]}}}
        if operation == "CommitArtifact":
            self.artifacts[int(args["artifactID"])]["state"] = "COMMITTED"
            return {"commitArtifact": {"artifact": {"id": args["artifactID"], "digest": ""}}}
        if operation == "ArtifactByID":
            made = self.artifacts[int(args["id"])]
            project = {"id": "1", "internalId": "1", "name": made["projectName"]}
            project["entity"] = {"name": ENTITY}
            sequence = {"name": made["artifactCollectionName"], "project": project}
            unset = ("description", "metadata", "historyStep", "commitHash", "updatedAt")
            return {
                "artifact": {
                    "__typename": "Artifact",
                    "id": args["id"],
                    "artifactSequence": {"__typename": "ArtifactSequence", **sequence},
                    "artifactType": {"name": made["artifactTypeName"]},
                    "versionIndex": 0,
                    "ttlDurationSeconds": -2,
                    "ttlIsInherited": False,
                    "tags": [],
                    "aliases": [],
                    "state": made["state"],
                    "size": 0,
                    "digest": made["digest"],
                    "digestAlgorithm": "MANIFEST_MD5",
                    "fileCount": len(made["files"]),
                    "createdAt": "2030-01-01T00:00:00",
                    **dict.fromkeys(unset),
                }
            }
        return None


def environment_for(server: StandIn) -> dict[str, str]:
    """Points the SDK at the stand-in, and keeps it from reaching anything else."""
    return {
        "WANDB_BASE_URL": server.url,
        "WANDB_API_KEY": "d" * 40,
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_X_DISABLE_STATS": "true",
        "WANDB_X_DISABLE_MACHINE_INFO": "true",
        "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": server.url,
    }


def _error(status: int, message: str) -> tuple[int, Json]:
    return status, {"errors": [{"message": message}]}


class _Handler(BaseHTTPRequestHandler):
    server: StandIn

    def _serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        reply = self.server.answer(unquote(self.path.partition("?")[0]), body)
        if reply is None:
            return
        payload = json.dumps(reply[1]).encode()
        with suppress(ConnectionError):  # clients get killed on purpose
            self.send_response(reply[0])
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

    do_GET = do_POST = do_PUT = _serve

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet."""
