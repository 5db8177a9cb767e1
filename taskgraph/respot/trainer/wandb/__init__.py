"""What stands between a script and its own W&B run."""
