"""When a save is complete, and what its `{path}` is."""
