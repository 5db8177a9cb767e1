"""Train on spot machines as if they were never interrupted.

`current` and `Task` are the whole public Python interface. Importing them loads the standard
library only.
"""

from respot.task import Task, current

__all__ = ["Task", "current"]
