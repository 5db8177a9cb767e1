"""Python runs this at start-up, as it is on the command's PYTHONPATH. It must stay cheap.

It waits for the modules that `frameworks/table.py` has named in a variable, and calls the hook of
each once it is imported. It reports which project files are read and how the process ends, and
keeps a job's warning signal from killing it. It also runs the sitecustomize that it hides.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import FrameType, ModuleType
    from typing import Any

_CHANNEL = os.environ.get("RESPOT_CHANNEL", "")


class _AfterImport:
    def __init__(self, hooks: str) -> None:
        self.hooks: dict[str, list[list[str]]] = {}
        for word in hooks.split():
            self.hooks.setdefault(word.split(":")[0], []).append(word.split(":")[1:])
        self.searching = False

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name not in self.hooks or self.searching:
            return None
        from importlib import import_module
        from importlib.util import find_spec

        self.searching = True
        try:
            spec = find_spec(name)
        finally:
            self.searching = False
        # A `wandb` folder of run files passes for a package too, but has no origin.
        if spec and spec.loader and spec.origin:
            load = spec.loader.exec_module

            def load_and_wrap(module: "ModuleType") -> None:
                load(module)
                for ours, function in self.hooks[name] if module.__name__ == name else ():
                    getattr(import_module(ours), function)(module)

            spec.loader.exec_module = load_and_wrap  # type: ignore[method-assign]
        return spec


def _send(fields: str) -> None:
    """It imports nothing and keeps nothing open, as it runs in the middle of any other code."""
    line = f"{{{fields}}}\n".encode()
    for name in ("events.jsonl", "spill"):
        try:
            with open(f"{_CHANNEL}/{name}", "ab", 0, opener=_open_existing) as file:
                if file.write(line) == len(line):
                    return
        except OSError:
            continue


def _report_reads(project: str) -> None:
    starts, seen = (f"{project}/", f"{os.path.realpath(project)}/"), set()
    writing = os.O_WRONLY | os.O_TRUNC

    def hear(event: str, arguments: "tuple[Any, ...]") -> None:
        if event != "open" or isinstance(arguments[0], int) or arguments[2] & writing:
            return
        try:
            path = os.path.abspath(os.fsdecode(arguments[0]))
        except (OSError, TypeError):
            return
        if path.startswith(starts) and path not in seen and os.path.isfile(path):
            seen.add(path)
            _send(f'"event":"read","path":"{os.fsencode(path).hex()}"')

    sys.addaudithook(hear)


def _open_existing(path: str, flags: int) -> int:
    return os.open(path, os.O_RDWR | os.O_APPEND | os.O_CLOEXEC)


def _outlive_warnings() -> None:
    """Slurm sends SIGUSR1 or SIGUSR2 to every process of a step, and by default they kill."""
    signal = __import__("_signal")  # `signal` itself takes milliseconds to import.

    def hear(number: int, frame: "FrameType | None") -> None:
        __import__("respot.trainer.signals", fromlist=["_"]).Shield(None)(number, frame)

    for number in (signal.SIGUSR1, signal.SIGUSR2):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, hear)


def _run_hidden() -> None:
    from importlib.machinery import PathFinder

    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != here])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    # The command may run an older Python than respot's own, so this cannot import `channel`.
    if _CHANNEL and sys.hexversion >= 0x03080000:
        hooks = os.environ.get("RESPOT_HOOKS", "")
        if "RESPOT_PROJECT" in os.environ:
            _report_reads(os.environ["RESPOT_PROJECT"])
        if __import__("respot_exits").watch(_send, _CHANNEL):
            hooks += " torch.optim.optimizer:respot.trainer.channel:report_optimizers"
        if sys.hexversion >= 0x030A0000:
            sys.meta_path.insert(0, _AfterImport(hooks))
            try:  # noqa: SIM105
                _outlive_warnings()
            except ValueError:  # This is a sub-interpreter.
                pass
    _run_hidden()
