"""Where things lie in a store."""

from __future__ import annotations


def task_path(key: str) -> str:
    return f"tasks/{key}"


def attempt_path(key: str, attempt: int) -> str:
    return f"{task_path(key)}/attempts/{attempt:04}"
