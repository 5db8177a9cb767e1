"""Python runs this at start-up, as it is on the command's PYTHONPATH. It must stay cheap.

It waits for the modules that `frameworks/table.py` has named in a variable, and calls the hook of
each once it is imported. It also runs the sitecustomize that it hides, if there is one.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _AfterImport:
    def __init__(self, hooks: str) -> None:
        self.hooks = {word.split(":")[0]: word.split(":")[1:] for word in hooks.split()}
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
                if module.__name__ == name:
                    ours, function = self.hooks[name]
                    getattr(import_module(ours), function)(module)

            spec.loader.exec_module = load_and_wrap  # type: ignore[method-assign]
        return spec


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
    if "RESPOT_CHANNEL" in os.environ and sys.hexversion >= 0x030A0000:
        sys.meta_path.insert(0, _AfterImport(os.environ.get("RESPOT_HOOKS", "")))
    _run_hidden()
