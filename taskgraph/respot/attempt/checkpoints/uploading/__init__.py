"""Bringing complete saves into the store."""
