"""How many requests fly at once, on simulated links, and what becomes of one that straggles."""

import heapq
import threading

import pytest

from respot.base.errors import StoreUnavailableError
from respot.store.backends.bucket_errors import ThrottledError
from respot.store.backends.lanes import WIDEST, Lanes
from respot.store.backends.link import Job, Link
from respot.store.backends.parts import part_size
from respot.store.backends.ranges import Ranges

PART = 5e6


def limits_on(each, total, requests=6000, refuses_above=WIDEST + 1):
    """The limit after each request, where a connection has one rate and all have another."""
    lanes, flying, now, limits = Lanes(), [], 100.0, []
    lanes.wake(now)
    while len(limits) < requests:
        while len(flying) < lanes.limit:
            is_refused = len(flying) >= refuses_above
            seconds = 0.03 if is_refused else PART / min(each, total / lanes.limit)
            heapq.heappush(flying, (now + seconds, now, is_refused))
        now, began, is_refused = heapq.heappop(flying)
        if is_refused:
            lanes.throttled(began, now, len(flying) + 1)
        else:
            lanes.ended(began, now)
            limits.append(lanes.limit)
    return limits


def usual(limits):
    later = limits[len(limits) // 2 :]
    return max(set(later), key=later.count)


def test_a_slow_link_gets_so_few_that_no_request_times_out():
    assert PART * usual(limits_on(each=3e6, total=1e6)) / 1e6 <= 60


def test_slow_connections_keep_their_lanes():
    assert usual(limits_on(each=0.2e6, total=3e9)) >= WIDEST


def test_throttling_cuts_them_to_about_what_the_server_takes():
    later = limits_on(each=3e6, total=3e9, refuses_above=20)[3000:]

    assert 8 <= min(later) <= max(later) <= 30


def test_a_burst_of_refusals_is_one_cut_and_a_later_transfer_starts_wide():
    lanes = Lanes()
    for _ in range(50):
        lanes.throttled(began=100, now=101, in_flight=WIDEST)
    assert lanes.limit == WIDEST // 2

    lanes.wake(200)
    assert lanes.limit == WIDEST


def test_the_start_is_as_wide_as_the_server_is_far():
    def first(round_trip):
        (lanes := Lanes()).wake(100, round_trip)
        return lanes.limit

    assert [first(seconds) for seconds in (0.001, 0.01, 0.03)] == [16, 64, WIDEST]


@pytest.fixture
def link():
    """One that knows how long a request takes."""
    link = Link()
    for _ in range(3):
        link.run(Job(lambda _: None, 100))
    return link


def test_a_straggler_is_replaced_and_not_waited_for(link):
    tries, released = iter(["straggler", "replacement"]), threading.Event()

    def request(job):
        if (name := next(tries)) == "straggler":
            released.wait()
        return name

    assert link.run(Job(request, 100)) == "replacement"
    released.set()


def test_a_replacement_goes_on_where_the_straggler_is_and_no_byte_comes_twice(link):
    content, asked, overtaken = bytes(range(100)), [], threading.Event()

    def get(start, end):
        asked.append(start)
        if start:
            yield content[start:70]
            overtaken.set()
            yield content[70:]
        else:
            yield content[:40]
            overtaken.wait()
            yield content[40:90]
            yield content[90:]

    pieces = list(Ranges(link, get, 100, lambda action: action()).pieces())

    assert asked == [0, 40]
    assert b"".join(chunk for _, chunk in pieces) == content
    assert all(content[at:].startswith(chunk) for at, chunk in pieces)


def test_a_refused_request_is_made_again_a_few_times(link):
    replies = [ThrottledError("busy"), StoreUnavailableError("cut"), "answer"]

    def request(job):
        if isinstance(reply := replies.pop(0), Exception):
            raise reply
        return reply

    assert link.run(Job(request, 100)) == "answer"
    assert link.lanes < WIDEST


def test_parts_grow_only_while_every_lane_keeps_busy():
    assert part_size(512 << 20, (512 << 20) // 128) == 5 << 20
    assert part_size(8 << 30, (8 << 30) // 128) == 16 << 20
    assert part_size(100 << 30, (100 << 30) // 128) == 32 << 20
    assert part_size(1 << 40) * 10_000 >= 1 << 40
