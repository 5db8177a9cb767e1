"""Bringing the folders back, and what lasts on a disk."""
