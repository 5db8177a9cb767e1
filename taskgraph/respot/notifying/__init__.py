"""Telling people that a task has failed, is stuck or is done."""
