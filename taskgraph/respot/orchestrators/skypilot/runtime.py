"""SkyPilot, from inside a job. A managed job keeps its task's id through its recoveries."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from respot.attempt.runtime import CHILD_VARIABLE, Identity, Notices, Runtime
from respot.journal.retries import RUN_AGAIN, Exit

_POLLED = ("aws", "gcp", "azure")


def job_id(number: object) -> str:
    """As the journal has it, beside other orchestrators' ids."""
    return f"sky-{number}"


class SkypilotRuntime(Runtime):
    def identity(self, environment: Mapping[str, str], *, nodes: int) -> Identity | None:
        if not (task := environment.get("SKYPILOT_TASK_ID")):
            return None
        job = job_id(environment.get("SKYPILOT_MANAGED_JOB_ID", task))
        return Identity(f"{job} on {os.uname().nodename}", job, task, "SkyPilot job")

    def defaults(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        env, own = os.environ, dict[str, Any]()
        if CHILD_VARIABLE in env:
            return own
        cloud = str(json.loads(env.get("SKYPILOT_CLUSTER_INFO", "{}")).get("cloud")).lower()
        if cloud in _POLLED:
            own["cloud"] = cloud
        # A TPU pod slice is one node to ask for, and several to run on. With a --key of the
        # user's, each node may have been given one of its own.
        nodes = int(env.get("SKYPILOT_NUM_NODES", 1))
        if nodes > 1 and (given["code"] or given["nodes"] > 1 or not given["key"]):
            own |= {"nodes": nodes, "node_rank": int(env["SKYPILOT_NODE_RANK"])}
            env.setdefault("MASTER_ADDR", env["SKYPILOT_NODE_IPS"].split()[0])
        return own

    def finish(self, code: int, notices: Notices) -> int:
        return Exit.CANCELLED if notices.is_cancel and code in RUN_AGAIN else code
