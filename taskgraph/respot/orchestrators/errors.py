"""A request to an orchestrator that has failed, and a pipeline that has."""

from collections.abc import Iterator
from contextlib import contextmanager

from respot.base.errors import RespotError


class RequestError(RespotError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status  # 0 for no answer
        self.may_pass = status in (0, 408, 429) or status >= 500


class TasksFailedError(Exception):
    """Reconcile has done its work, and its job is to fail all the same."""


@contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        if error.status not in statuses:
            raise
