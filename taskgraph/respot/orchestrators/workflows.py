"""Workflows for GitHub and GitLab that submit a pipeline and wait for it."""

from __future__ import annotations

import functools
import shlex

from respot.base.addresses import is_bucket
from respot.base.errors import UsageError
from respot.orchestrators.api import CiFile
from respot.orchestrators.secrets import reconciles_secrets
from respot.pipeline.graph import Graph
from respot.rendering.templates import render_template

# What a runner needs to reach each orchestrator.
_CREDENTIALS = {
    "kubernetes": ["KUBECONFIG_TEXT"],
    "taskcluster": ["TASKCLUSTER_ROOT_URL", "TASKCLUSTER_CLIENT_ID", "TASKCLUSTER_ACCESS_TOKEN"],
    "skypilot": ["SKYPILOT_API_SERVER_ENDPOINT", "SKYPILOT_SERVICE_ACCOUNT_TOKEN"],
    "slurm": [],
}
_TOOLS = '"$HOME/.respot-ci"'  # outside the checkout, which is sent to the tasks
_KUBECONFIG = """KUBECONFIG=$(mktemp) && export KUBECONFIG
printf '%s\\n' "${KUBECONFIG_TEXT:?set this secret to the text of a kubeconfig}" >"$KUBECONFIG"
"""


def _render(service: str, limit: str, graph: Graph, pipeline_file: str, orchestrator: str) -> str:
    tasks = list(graph.tasks.values())
    if "${{" in pipeline_file:
        raise UsageError(f"GitHub would read {pipeline_file} as an expression. Rename it.")
    secrets = reconciles_secrets(tasks, lambda settings: None)
    if orchestrator in ("slurm", "skypilot"):  # Their jobs get the submitter's variables.
        secrets = list(dict.fromkeys(name for task in tasks for name in task.settings.secrets))
    package = '"${RESPOT_PACKAGE:?set this variable to the address of a wheel of respot}"'
    words = ["submit", pipeline_file, f"--to={orchestrator}", "--supersede"]
    submit = f"{_TOOLS}/bin/respot {shlex.join(words)} --wait --wait-timeout={limit}"
    if not is_bucket(graph.store) and orchestrator != "slurm":
        submit += ' --store="${RESPOT_STORE:?name a bucket in the pipeline file, or here}"'
        secrets.append("RESPOT_STORE")
    return render_template(
        f"ci/{service}.yml.j2",
        orchestrator=orchestrator,
        secrets=[*_CREDENTIALS[orchestrator], *secrets],
        install=f"python3 -m venv {_TOOLS}\n{_TOOLS}/bin/pip install {package} apprise"
        + " skypilot" * (orchestrator == "skypilot"),
        submit=_KUBECONFIG * (orchestrator == "kubernetes") + submit,
    )


def _file(name: str, service: str, limit: str) -> CiFile:
    """`limit` is a little under the time that the service gives a job."""
    next_step = "Give it the variables that it names: RESPOT_PACKAGE, and the secrets."
    return CiFile(name, functools.partial(_render, service, limit), list(_CREDENTIALS), next_step)


github = _file(".github/workflows/respot.yml", "github", "5h50m")
gitlab = _file(".gitlab-ci.yml", "gitlab", "2h50m")
