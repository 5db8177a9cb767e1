"""A seeded schedule of faults and signals, for a proxy in front of the S3 server.

Each is tied to the number of a request. The last of them is the end of the schedule.
"""

import random
import re
import signal
import threading
import time
from collections import Counter

from tests.standins.proxy import refusal

OUTSIDE = "/outside/"  # Data in a bucket has no checksum, so a flipped bit there cannot be seen.


def is_listing(request):
    return "list-type" in request.path


def is_read(request):
    return request.method in ("GET", "HEAD") and not is_listing(request)


def stall(request, forward, rng):
    time.sleep(rng.uniform(0.2, 2))
    return forward(request)


def lose_reply(request, forward, rng):
    forward(request)
    return rng.choice([None, refusal(500, "InternalError")])


def with_body(change):
    def harm(request, forward, rng):
        status, headers, body = forward(request)
        return status, headers, change(body, rng) if status < 300 and body else body

    return harm


def flip(body, rng):
    """A digit if it can, since a record or a listing then still parses."""
    digits = [found.start() for found in re.finditer(rb"\d", body[:20_000])]
    at = rng.choice(digits) if digits and rng.random() < 0.7 else rng.randrange(len(body))
    return body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :]


def shorten(body, rng):
    rows = re.findall(rb"<Contents>.*?</Contents>", body, re.DOTALL)
    for row in rows[-rng.randint(1, 3) :]:
        body = body.replace(row, b"")
    return body


def answer(*reply):
    return lambda request, forward, rng: refusal(*reply) if reply else None


# By name: what it does, which requests it can meet, and whether it may go on for a while.
FAULTS = {
    "denial": (answer(403, "AccessDenied"), bool, True),
    "expired token": (answer(400, "ExpiredToken"), bool, True),
    "throttling": (answer(503, "SlowDown"), bool, True),
    "reset": (answer(), bool, True),
    "wrong 404": (answer(404, "NoSuchKey"), lambda r: is_read(r) or "uploadId" in r.path, True),
    "lost reply": (lose_reply, lambda request: request.method != "GET", True),
    "stall": (stall, bool, False),
    "cut body": (with_body(lambda body, rng: body[: rng.randrange(len(body))]), bool, False),
    "flipped bit": (with_body(flip), lambda r: r.method == "GET" and OUTSIDE not in r.path, False),
    "short listing": (with_body(shorten), is_listing, False),
}


class Schedule:
    """Call it as a proxy's `fault`. It signals whatever `process` is."""

    def __init__(self, seed):
        self._rng = rng = random.Random(seed)
        self.is_large = seed % 5 == 4  # Then a file of each checkpoint has two parts.
        self.is_fetched_again = seed % 3 == 2  # Then another machine wants the finished output.
        self.process = None
        self.met = Counter()
        self.signals = rng.choice([[], *[[signal.SIGKILL]] * 3, [signal.SIGTERM]])
        self._signal_at = [rng.randrange(35, 85) for _ in self.signals]
        span = 90 + 50 * len(self.signals) + 25 * self.is_fetched_again
        self._due = sorted((rng.randrange(span), rng.choice([*FAULTS])) for _ in range(14))
        self._spell = ("", 0)  # a fault that goes on, and until when
        self._count = 0
        self._lock = threading.Lock()

    def __call__(self, request, forward):
        with self._lock:
            self._count += 1
            if self._count in self._signal_at:
                number = self.signals[self._signal_at.index(self._count)]
                self.met[number.name] += 1
                self.process.signal(number)
            name = self._fault_for(request)
        return FAULTS[name][0](request, forward, self._rng) if name else forward(request)

    def _fault_for(self, request):
        name, end = self._spell
        if time.monotonic() < end:
            return name if FAULTS[name][1](request) else None
        for at, name in self._due:
            if at < self._count and FAULTS[name][1](request):
                self._due.remove((at, name))
                self.met[name] += 1
                if FAULTS[name][2] and self._rng.random() < 0.6:
                    self._spell = (name, time.monotonic() + self._rng.uniform(0.2, 2))
                return name
        return None
