import subprocess
import sys

import pytest

DRAWS = """
import random, numpy
from respot.trainer.randomness import random_state
from respot.trainer.randomness import set_random_state
draws = [lambda: None, numpy.random.randn, numpy.random.rand, lambda: numpy.random.seed(1)]
choices = random.Random(0)
for _ in range(2000):
    choices.choice(draws)()
    kind, words, *rest = numpy.random.get_state()
    state = random_state()
    assert state["numpy"] == (kind, words.tolist(), *rest)
    if choices.random() < 0.1:
        drawn = numpy.random.randn(3).tolist()
        set_random_state(state)
        assert numpy.random.randn(3).tolist() == drawn
"""


@pytest.mark.e2e
def test_numpys_state_is_right_whatever_was_drawn_since_the_last_look():
    subprocess.run([sys.executable, "-c", DRAWS], check=True)
