"""The entrypoint, `respot exec`: one attempt at one task."""
