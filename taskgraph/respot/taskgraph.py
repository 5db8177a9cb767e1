"""For a `kind.yml` of Mozilla's taskgraph: `loader: respot.taskgraph:loader`."""

from respot.orchestrators.taskcluster.loader import loader

__all__ = ["loader"]
