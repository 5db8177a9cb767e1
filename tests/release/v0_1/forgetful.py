"""SGD with momentum and noise over a fixed list of examples. Its argument is what it gets wrong."""

import pickle
import random
import sys
import time

import respot

fault, task, noise = sys.argv[1], respot.current(), random.Random(0)
state = {"step": 0, "weight": 0.0, "optimizer": 0.0, "random": noise.getstate(), "position": 0}
if task.resume_from and fault != "everything":
    saved = pickle.loads((task.resume_from / "state.pkl").read_bytes())
    state |= {name: value for name, value in saved.items() if name != fault}
noise.setstate(random.Random().getstate() if fault == "seed" else state["random"])

while state["step"] < 150:
    state["step"] += 1
    state["position"] += 1
    error = state["weight"] - state["position"] % 997 + noise.random()
    state["optimizer"] = 0.9 * state["optimizer"] + error
    state["weight"] -= 0.01 * state["optimizer"]
    task.log({"loss": error**2, "step_time": time.time()}, step=state["step"])
    time.sleep(0.01)
    if fault != "saving" and task.should_save():
        with task.checkpoint(state["step"]) as folder:
            (folder / "state.pkl").write_bytes(pickle.dumps(state | {"random": noise.getstate()}))
(task.output / "weights.txt").write_text(state["weight"].hex())
(task.output / "finished-at.txt").write_text(time.ctime() + str(time.time()))
