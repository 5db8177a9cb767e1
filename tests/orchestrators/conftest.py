import pytest

from respot.base.registry import ORCHESTRATORS
from tests.orchestrators.kubernetes.harness import cluster, plane
from tests.orchestrators.skypilot.harness import sky
from tests.orchestrators.slurm.harness import nodes_programs, site, slurm
from tests.orchestrators.taskcluster.harness import deployment

__all__ = ["cluster", "deployment", "nodes_programs", "plane", "site", "sky", "slurm"]
# The fixture of each.
HARNESSES = {
    "kubernetes": "cluster",
    "taskcluster": "deployment",
    "slurm": "site",
    "skypilot": "sky",
}


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.e2e) for name in ORCHESTRATORS.names])
def harness(request, box, s3):
    """Each registered orchestrator in turn, ready to run tasks. It may use the S3 server."""
    harness = request.getfixturevalue(HARNESSES[request.param])
    harness.add_machines()
    box.store = []  # The pipeline file names it.
    return harness
