"""A task's journal as values: its records, and the retry rules over them. No I/O."""
