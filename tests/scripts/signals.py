"""Interrupts a script at exact points, as $PROBE/signals lists them: `point:SIGNAL` a line.

The last rank signals its own node's entrypoint, once for each line, and waits for that to tell.
The first rank writes each step that it computes to $PROBE/steps.
"""

import atexit
import gc
import os
import signal
import sys
import time
from importlib.metadata import Distribution
from pathlib import Path

import psutil

probe = Path(os.environ["PROBE"])
# A third of a framework's start and exit is the collector's, and these scripts start very often.
gc.set_threshold(200_000)
atexit.register(gc.freeze)
# Another third goes into packages that a framework imports only because they are installed.
_SCIENCE = "scipy sklearn matplotlib peft mlflow gcsfs boto3 kernels"
_UNUSED = {
    "hf.py": f"{_SCIENCE} datasets pandas pyarrow aiohttp",
    "hf_stages.py": _SCIENCE,
    "lit.py": f"{_SCIENCE} transformers aiohttp",
    "lit_stages.py": f"{_SCIENCE} transformers aiohttp",
    "accel.py": f"{_SCIENCE} transformers",
    "averager.py": f"{_SCIENCE} datasets pandas pyarrow aiohttp",
    "ker.py": "sklearn matplotlib pandas",
}
_hidden, _find = _UNUSED.get(Path(sys.argv[0]).name, "").split(), Distribution.from_name
sys.modules.update(dict.fromkeys(_hidden))
Distribution.from_name = lambda name: _find(f"no-{name}" if name in _hidden else name)
# Each attempt would compile the same functions.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(probe / "jax")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


def _rank():
    return int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", 0)))


def note(name, text):
    if _rank() == 0:
        with open(probe / name, "a") as file:
            print(text, file=file)


def at(point):
    listed = (probe / "signals").read_text().split() if (probe / "signals").exists() else []
    for planned in listed if _rank() == int(os.environ.get("WORLD_SIZE", 1)) - 1 else ():
        if planned.partition(":")[0] == point and not (probe / planned).exists():
            (probe / planned).touch()
            entrypoint = next(p for p in psutil.Process().parents() if "exec" in p.cmdline())
            entrypoint.send_signal(signal.Signals[f"SIG{planned.partition(':')[2]}"])
            while Path(os.environ["RESPOT_CHANNEL"], "notice").read_bytes() == b"\0":
                time.sleep(0.01)
            if point in ("start", "export"):  # Nothing listens there, so SIGTERM is to come.
                time.sleep(1000)
