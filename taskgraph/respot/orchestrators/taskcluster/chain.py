"""The tasks that have stood for one key."""

from __future__ import annotations

from respot.orchestrators.taskcluster.client import Client, Status
from respot.orchestrators.taskcluster.ids import chain_id


class TaskChain:
    """The tasks that have stood for a key, oldest first.

    Their ids are known in advance, and the queue gives an id to one definition only. So of two
    who want a successor one makes it, and anyone can find them all.
    """

    def __init__(self, client: Client, store: str, key: str) -> None:
        self.tasks: list[Status] = []
        self._client, self._store, self._key = client, store, key

    @property
    def last(self) -> Status | None:
        return self.tasks[-1] if self.tasks else None

    @property
    def next_id(self) -> str:
        return chain_id(self._store, self._key, len(self.tasks))

    def refresh(self) -> TaskChain:
        tasks = [task for task in self.tasks[:-1] if task.is_resolved]
        tasks = tasks if tasks == self.tasks[: len(tasks)] else []
        while found := self._client.status(chain_id(self._store, self._key, len(tasks))):
            tasks.append(found)
        self.tasks = tasks
        return self
