"""Tasks as batch scripts."""

from __future__ import annotations

import math
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from respot.base import folders
from respot.base.addresses import is_artifacts, is_bucket
from respot.base.errors import UsageError
from respot.pipeline.graph import Task
from respot.planning.submission import Submission
from respot.rendering.templates import render_template

_NODE = "0respot0node0"  # stands for a node's rank in its working folder


class Script(NamedTuple):
    # Also for sbatch's command line, since a variable such as SBATCH_ACCOUNT overrules a script.
    flags: Sequence[str]
    text: str


def job_name(submission: Submission, key: str) -> str:
    return f"{key}.{submission.scope[:8]}"


def log_of(submission: Submission, key: str) -> Path:
    return submission.graph.project.root / folders.SLURM / f"{key}.log"


def partitions_of(task: Task) -> tuple[str | None, str | None]:
    """Where it starts, and where it may move to."""
    block, spot = task.settings.slurm, task.settings.spot
    if spot == "never":
        return block.on_demand_partition or block.partition, None
    return block.partition, block.on_demand_partition if spot == "prefer" else None


def script_of(submission: Submission, task: Task) -> Script:
    settings, block = task.settings, task.settings.slurm
    if is_artifacts(submission.graph.store):
        raise UsageError("the store taskcluster works only on Taskcluster. Give --store.")
    if settings.resources.tpu:
        raise task.place.error(f'task "{task.name}" asks for TPUs, which Slurm does not have')
    root = submission.graph.project.root
    top = root / os.path.expanduser(block.workdir or folders.SLURM)
    workdir = f"{top}/{task.key}" + f".node-{_NODE}" * (settings.nodes > 1)
    move_to = partitions_of(task)[1]
    arguments = submission.exec_arguments(task, workdir, on_demand_partition=move_to)
    groups = _flags(submission, task)
    text = render_template(
        "slurm/job.sh.j2",
        directives=[" ".join(map(_directive, group)) for group in groups],
        programs=shlex.quote(os.path.dirname(shutil.which(sys.argv[0]) or sys.executable)),
        respot=shlex.quote(f"{block.runtime}/bin/respot" if block.runtime else "respot"),
        top=shlex.quote(str(top)),
        setup=block.setup,
        arguments=[_word(word) for word in arguments[1:]],
        minder=shlex.join([f"--on-demand-partition={move_to}"] if move_to else []),
        nodes=settings.nodes,
        container=shlex.join(_container(submission, task, top)),
    )
    return Script([word for group in groups for word in group], text)


def _flags(submission: Submission, task: Task) -> list[list[str]]:
    settings, block, wanted = task.settings, task.settings.slurm, task.settings.resources
    options = [shlex.split(option) for option in block.options]
    has_gpus = any(re.match(r"-G|--gpus|--gres(=|$)", word) for o in options for word in o)
    own = {
        "job-name": job_name(submission, task.key),
        "output": _pattern(str(log_of(submission, task.key))),
        "open-mode": "append",
        "partition": partitions_of(task)[0],
        "account": block.account,
        "qos": block.qos,
        "time": block.time,
        "nodes": settings.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": wanted.cpu and math.ceil(wanted.cores),
        "mem": wanted.memory and f"{math.ceil(wanted.most_memory / 2**20)}M",
        "gres": wanted.gpu and not has_gpus and f"gpu:{wanted.gpu}",
    }
    return [
        *([f"--{name}={value}"] for name, value in own.items() if value),
        ["--requeue"],
        *options,
    ]


def _container(submission: Submission, task: Task, top: Path) -> list[str]:
    """The words between srun's own and the entrypoint, which is the image's or `runtime`'s."""
    image, kind, store = task.image_name, task.settings.slurm.container, submission.graph.store
    if not image or kind == "none":
        return []
    runtime = filter(None, [task.settings.slurm.runtime])
    in_place = [data.address for data in task.data if data.in_place]
    paths = [path for path in (str(top), store, *in_place, *runtime) if not is_bucket(path)]
    if odd := next((path for path in paths if re.search("[,:]", path)), None):
        raise task.place.error(f"a container cannot be given {odd}, which has a , or a : in it")
    is_file = image.startswith("/") or image.endswith((".sif", ".sqsh"))
    if kind == "pyxis":
        name = image if is_file else re.sub(r"^([^/#]*[.:][^/#]*)/", r"\1#", image)
        mounts = ",".join(f"{path}:{path}" for path in paths)
        return [f"--container-image={name}", f"--container-mounts={mounts}"]
    name = image if is_file or "://" in image else f"docker://{image}"
    gpus = ["--nv"] * bool(task.settings.resources.gpu)
    return ["apptainer", "exec", *gpus, f"--bind={','.join(paths)}", name]


def _word(text: str) -> str:
    return '"$SLURM_PROCID"'.join(map(shlex.quote, text.split(_NODE)))


def _pattern(path: str) -> str:
    """Slurm replaces %j and the like in a file's name, unless that has a backslash."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _directive(word: str) -> str:
    """sbatch has quotes of its own, and none for a line's end. Only a log's path can have one."""
    if re.fullmatch(r"[\w=:,./@%+-]+", word):
        return word
    escaped = re.sub(r'(["\\])', r"\\\1", re.sub(r"(?s)=.*\n.*/", "=", word))
    return f'"{escaped}"'
