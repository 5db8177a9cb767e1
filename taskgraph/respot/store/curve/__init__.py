"""A task's rows, and what is known of its W&B runs."""
