"""Errors, units, addresses and folders. Standard library only."""
