"""Following the trainer: when a save is complete, and what it holds."""
