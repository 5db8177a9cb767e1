"""The command's processes."""
