"""What the entrypoint puts into each Python process of its command. Standard library only."""
