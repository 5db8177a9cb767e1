"""Pickled tasks name `respot.task.current`."""

from respot.trainer.task import Task, current

__all__ = ["Task", "current"]
