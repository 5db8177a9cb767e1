"""How the nodes of the next attempt find one another."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import replace

from respot.base.debug import best_effort
from respot.base.errors import RespotError, name_some
from respot.store import node_messages
from respot.store.journal import Journal
from respot.store.node_messages import Alarm, Join, Report


class Rendezvous:
    """One node's side of forming a group. Call its methods until they give an answer."""

    def __init__(self, journal: Journal, size: int, node: int, say: Callable[[str], None]) -> None:
        self.host = os.uname().nodename  # node 0's, once the group has formed
        self._journal, self._size, self._node, self._say = journal, size, node, say
        self._nonce = os.urandom(6).hex()
        self._written: Join | None = None
        self._began = time.monotonic()

    def gather(self) -> tuple[str, ...] | None:
        """For node 0: each node's nonce, once all have answered."""
        store, key = self._journal.store, self._journal.key
        self._join(Join(self._nonce, host=self.host))
        joins = {node: node_messages.read_join(store, key, node) for node in range(1, self._size)}
        nonces = {n: j.nonce for n, j in joins.items() if j and j.answers == self._nonce}
        if len(nonces) == len(joins):
            return (self._nonce, *nonces.values())
        self._waiting_for(name_some(str(node) for node in joins if node not in nonces))
        return None

    def is_chosen(self) -> bool:
        """For the others: whether node 0 has claimed an attempt with this node in it."""
        attempt = self._journal.state().attempt
        if attempt and self._nonce in attempt.gang:
            return True
        if lead := node_messages.read_join(self._journal.store, self._journal.key, 0):
            self.host = lead.host
            self._join(Join(self._nonce, answers=lead.nonce))
        self._waiting_for("0 to gather the others")
        return False

    def withdraw(self) -> None:
        with best_effort("withdrawing", RespotError):
            self._join(Join(""))

    def _join(self, join: Join) -> None:
        if join != self._written:
            node_messages.write_join(self._journal.store, self._journal.key, self._node, join)
            if not self._written or not join.nonce:
                self._tell_the_old_group()
            self._written = join

    def _tell_the_old_group(self) -> None:
        """It looks at the joins only then."""
        store, state = self._journal.store, self._journal.state()
        if not (state.attempt and state.is_open and state.attempt.gang):
            return
        where = store, state.key, state.attempt.number
        if self._node:
            node_messages.raise_alarm(*where, Alarm())
        else:
            report = node_messages.read_report(*where, 0) or Report()
            node_messages.write_report(*where, 0, replace(report, is_left=True))

    def _waiting_for(self, whom: str) -> None:
        if time.monotonic() - self._began > 5:
            self._say(f"waiting for node {whom}")
