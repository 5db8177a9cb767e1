from dataclasses import fields

import pytest

from respot.report.cost import Prices, cost_of
from respot.report.status import AttemptStatus
from respot.report.timeline import spans


def attempt(started, hours, lost, on_demand):
    blank = dict.fromkeys(field.name for field in fields(AttemptStatus))
    times = {"started": started, "seconds": hours, "restoring_seconds": 1, "lost_seconds": lost}
    own = {name: value * 3600 for name, value in times.items()}
    return AttemptStatus(**blank | own | {"on_demand": on_demand, "nodes": 2})


def test_waiting_is_free_and_a_second_start_and_lost_work_are_paid_for_in_vain():
    attempts = [attempt(0, 10, lost=2, on_demand=False), attempt(50, 5, lost=0, on_demand=True)]
    cost = cost_of(list(spans(attempts)), Prices(1, 3))

    assert (cost.paid, cost.undisturbed) == (2 * (10 * 1 + 5 * 3), 2 * (8 + 4) * 3)
    assert cost.useful == pytest.approx(12 / 15)
