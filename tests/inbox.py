"""A webhook on loopback, which the real Apprise sends to."""

import json

import pytest

from tests.sandbox import until
from tests.standins.proxy import Server


class Inbox(Server):
    def __init__(self):
        super().__init__(self._take)
        self.messages, self.reply = [], lambda: 200
        self.address = f"json://127.0.0.1:{self.server_port}/s3cr3t-path"

    @property
    def titles(self):
        return [message["title"] for message in self.messages]

    def expect(self, title):
        return until(lambda: [m for m in self.messages if m["title"] == title], title)[-1][
            "message"
        ]

    def _take(self, request):
        if (status := self.reply()) == 200:
            self.messages.append(json.loads(request.body))
        return status, {}, b"{}"


@pytest.fixture
def inbox():
    with Inbox() as inbox:
        yield inbox
