"""The callbacks, and how they get into a script's Trainer."""
