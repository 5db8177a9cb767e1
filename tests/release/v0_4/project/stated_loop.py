import random
import time

import respot
from model import HOLD_AT, advance

random.seed(1)
task = respot.current()
state = task.state(value=1, draws=[])
for step in task.each(range(1, 9)):
    state.value = advance(state.value, step)
    state.draws.append(random.randrange(100))
    task.log({"value-0": state.value})
    if step == HOLD_AT:
        print("holding")
        while not task.should_save():
            time.sleep(0.01)

(task.output / "result-0").write_text(f"{state.value} {state.draws}")
