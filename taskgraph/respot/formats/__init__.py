"""How to read a checkpoint folder, and printed metrics."""
