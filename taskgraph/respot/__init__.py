"""Train on spot machines as if they were never interrupted.

`current` and `Task` are for a trainer's own loop, and load the standard library only.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from respot.trainer.task import Task, current

__all__ = ["Task", "current"]


def __getattr__(name: str) -> object:
    """Late, as each of respot's own processes imports this package too."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from respot.trainer import task

    return getattr(task, name)
