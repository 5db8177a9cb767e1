"""A training loop's view of its task. The frameworks' hooks share it."""
