"""Jobs and Pods as small values, and what is wrong with them in words. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from respot.base.units import parse_time

CONTAINER, INSTALLER = "task", "install"
_FORCE_MARGIN = 5.0
_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
# The API server's words for a Pod that it will never take: from validation, from Pod Security,
# from a quota on what the Pod does not state, and from a LimitRange.
_INVALID = re.compile(
    r" is invalid: |violates PodSecurity|must specify| (usage|ratio) per (Container|Pod) "
)
_CONFIG = ("CreateContainerConfigError", "CreateContainerError")
_START = ("StartError", "ContainerCannotRun")
_NO_PROGRAM = re.compile(r'exec: ".*": |exec format error')
# Not "The node had condition: [DiskPressure]", with which a kubelet turns a new Pod away.
_OUTGROWN = re.compile(
    r"ephemeral.storage|ephemeral local storage|Usage of EmptyDir|resource: inodes"
)


@dataclass(frozen=True)
class Job:
    name: str
    uid: str
    label: str  # its task's; empty for a driver
    submission: str  # a driver's
    created: float
    is_spot: bool = False
    is_terminating: bool = False
    is_suspended: bool = False
    queued_since: float | None = None  # Kueue has not admitted it, or has taken its room away.
    is_complete: bool = False
    failure: str = ""  # the reason of its Failed condition
    key: str = ""  # its task's

    @property
    def is_active(self) -> bool:
        return not (self.is_complete or self.failure or self.is_terminating)


@dataclass(frozen=True)
class Pod:
    name: str
    uid: str
    job: str  # its UID
    index: str
    created: float
    container: str = ""  # the one with the last word
    has_started: bool = False
    has_ended: bool = False
    has_sidecar: bool = False
    lingers: bool = False  # The entrypoint has ended, and a sidecar keeps the Pod running.
    exit_code: int | None = None  # of the entrypoint
    is_disrupted: bool = False
    is_out_of_memory: bool = False
    had_oom_kill: bool = False  # of any process. Where not all are killed, ours ends as usual.
    has_outgrown: bool = False  # The kubelet evicted it for what it took of the node.
    is_unlucky: bool = False  # Its container could not be started, and another may well be.
    deadline: float | None = None  # by which it was to have gone
    unschedulable_since: float | None = None
    is_stuck: bool = False  # on something that more nodes would not cure
    is_invalid: bool = False  # on something that nothing would
    trouble: str = ""

    def is_overdue(self, now: float) -> bool:
        """Its kubelet would have ended it by now, so its node has vanished."""
        is_there = self.lingers or not self.has_ended
        return is_there and self.deadline is not None and now > self.deadline + _FORCE_MARGIN


def job_of(raw: Mapping[str, Any]) -> Job:
    meta, conditions = raw["metadata"], _conditions(raw)
    is_queued = raw["spec"].get("suspend") and "kueue.x-k8s.io/queue-name" in meta.get("labels", {})
    since = conditions.get("Suspended", {}).get("lastTransitionTime", meta["creationTimestamp"])
    return Job(
        meta["name"],
        meta["uid"],
        label=meta.get("annotations", {}).get("respot/label", ""),
        submission=meta.get("labels", {}).get("respot/submission", ""),
        created=parse_time(meta["creationTimestamp"]),
        key=meta.get("labels", {}).get("respot/key", ""),
        queued_since=parse_time(since) if is_queued else None,
        is_spot=meta.get("labels", {}).get("respot/capacity") == "spot",
        is_terminating="deletionTimestamp" in meta,
        is_suspended=bool(raw["spec"].get("suspend")),
        # A Pod on a vanished node keeps a Job from turning Complete.
        is_complete="Complete" in conditions or "SuccessCriteriaMet" in conditions,
        failure=conditions["Failed"].get("reason", "Failed") if "Failed" in conditions else "",
    )


def pod_of(raw: Mapping[str, Any]) -> Pod:
    meta, status = raw["metadata"], raw.get("status", {})
    names = [container["name"] for container in raw["spec"]["containers"]]
    own = CONTAINER if CONTAINER in names else names[0]
    sidecars = {c["name"] for c in raw["spec"].get("initContainers", ()) if c.get("restartPolicy")}
    sidecars |= set(names) - {own}
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    # A sidecar's end is not the task's. One that cannot start may hold the task up.
    containers = [c for c in containers if c["name"] not in sidecars or "waiting" in c["state"]]
    troubled = [(c, text) for c in containers if (text := _trouble(c))]
    state: Mapping[str, Any] = next((c["state"] for c in containers if c["name"] == own), {})
    ended = state.get("terminated", {})
    unschedulable = _conditions(raw, "False").get("PodScheduled")
    trouble = troubled[0][1] if troubled else status.get("message", "")
    # A kubelet that comes back after a reboot finds the container gone, and has no code for it.
    is_rebooted = any(
        c["state"].get("terminated", {}).get("reason") == "Unknown" for c in containers
    )
    said = status.get("message", "").strip()
    has_outgrown = status.get("reason") == "Evicted" and bool(_OUTGROWN.search(said))
    if has_outgrown:
        trouble = f'its Pod was evicted: {said} Raise "resources.disk", or write less'
    since = parse_time(unschedulable["lastTransitionTime"]) if unschedulable else None
    if unschedulable:
        trouble = f"its Pod cannot be scheduled: {unschedulable.get('message', 'it is gated')}"
    has_ended = status.get("phase") in ("Succeeded", "Failed")
    lingers = bool(ended and names[1:] and not has_ended)
    waits = (c["state"].get("waiting", {}).get("reason") for c in containers)
    return Pod(
        meta["name"],
        meta["uid"],
        job=meta["labels"].get("batch.kubernetes.io/controller-uid", ""),
        index=meta.get("annotations", {}).get("batch.kubernetes.io/job-completion-index", ""),
        created=parse_time(meta["creationTimestamp"]),
        container=troubled[0][0]["name"] if troubled else own,
        has_started="running" in state or bool(ended),
        has_ended=has_ended or lingers,
        has_sidecar=bool(names[1:]),
        lingers=lingers,
        is_invalid="InvalidImageName" in waits,
        exit_code=ended.get("exitCode"),
        is_disrupted="DisruptionTarget" in _conditions(raw) or is_rebooted,
        has_outgrown=has_outgrown,
        is_unlucky=any(map(_is_unlucky, containers)),
        is_out_of_memory=ended.get("reason") == "OOMKilled" and ended["exitCode"] == 137,
        had_oom_kill=ended.get("reason") == "OOMKilled",
        deadline=parse_time(meta["deletionTimestamp"]) if "deletionTimestamp" in meta else None,
        unschedulable_since=since,
        is_stuck=any("waiting" in c["state"] for c, _ in troubled),
        trouble=trouble,
    )


def newest(pods: Iterable[Pod]) -> list[Pod]:
    """The last Pod of each index. Those that have failed stay beside their replacements."""
    ordered = sorted(pods, key=lambda pod: (pod.created, not pod.has_ended))
    return list({pod.index: pod for pod in ordered}.values())


def refusals(events: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """By a Job's UID, why it could make no Pod. Only an event says so."""
    ordered = sorted(events, key=lambda event: event.get("lastTimestamp") or "")
    return {e["involvedObject"]["uid"]: refusal(e.get("message", "")) for e in ordered}


def is_invalid(refused: str) -> bool:
    return bool(_INVALID.search(refused))


def refusal(message: str) -> str:
    cause = re.sub(r"(?s).*?is forbidden: |^Error creating: ", "", message)
    if "violates PodSecurity" in cause:
        return f'{cause.partition(": ")[0]}. Set "kubernetes.restricted" to true'
    if re.search(r'serviceaccount "respot-\w+" not found', cause):
        return f"{cause.rpartition(': ')[2]}. Apply respot's k8s/ folder to the namespace"
    if is_invalid(cause) and re.search("limit|request|usage", cause):
        return f'{cause}. Set that in "resources", or in a "patch"'
    return cause


def why_not_running(job: Job, pods: Sequence[Pod], refused: str) -> str:
    pods = newest(pods)
    if job.is_suspended:
        return "its Job is suspended, as a queue does until it has room"
    if refused and all(pod.has_ended for pod in pods):
        return f"its Pod is refused: {refused}"
    return next((pod.trouble for pod in pods if pod.trouble), "")


def _is_unlucky(container: Mapping[str, Any]) -> bool:
    ended = container["state"].get("terminated", {})
    return ended.get("reason") in _START and not _NO_PROGRAM.search(ended.get("message", ""))


def _trouble(container: Mapping[str, Any]) -> str:
    waiting, ended = (container["state"].get(name, {}) for name in ("waiting", "terminated"))
    image, message = container.get("image"), (waiting or ended).get("message", "").strip()
    if waiting.get("reason") in _PULL:
        return f"the image {image} cannot be pulled: {message or waiting['reason']}"
    if waiting.get("reason") in _CONFIG:
        return f"its container cannot start: {message}"
    if not ended.get("exitCode"):
        return ""
    if ended.get("reason") == "Unknown":
        return "its node has restarted"
    if ended.get("reason") == "OOMKilled":
        return "it ran out of memory"
    if ended.get("reason") in _START:
        if re.search(r'"respot": executable file not found', message):
            return f'the image {image} has no respot. Add it, or set "kubernetes.runtime_image"'
        if re.search(r"tools/bin/python.*no such file", message):
            return f"the image {image} has no glibc, which respot's runtime needs"
        return f"its container cannot start: {message}"
    last = message.rpartition("\n")[2].removeprefix("respot: ") or f"exit {ended['exitCode']}"
    return f"respot could not be installed: {last}" if container["name"] == INSTALLER else last


def _conditions(raw: Mapping[str, Any], status: str = "True") -> dict[str, Any]:
    found = raw.get("status", {}).get("conditions", [])
    return {condition["type"]: condition for condition in found if condition["status"] == status}
