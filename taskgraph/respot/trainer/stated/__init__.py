"""A loop that states its state: `task.state`, `task.each` and `task.enumerate`."""
