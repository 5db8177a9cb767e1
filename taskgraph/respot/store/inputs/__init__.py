"""What a task reads: its needs' outputs, its data and the project copy."""
