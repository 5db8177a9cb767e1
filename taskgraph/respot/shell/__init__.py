"""Quoting, and resume arguments."""
