"""Deleting: whole keys, and the files that no record needs."""
