"""The tasks' own artifacts as a store."""
