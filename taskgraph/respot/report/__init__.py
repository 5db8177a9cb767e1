"""What the store says of a task, for people."""
