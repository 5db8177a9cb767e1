"""On each Python and set of dependencies, every module at least loads."""

import importlib.util
import pkgutil
import re

import respot

# They need what only some users have, or act as they are imported.
OTHERS = re.compile(
    r"huggingface|lightning|keras|orbax|torch|witness|traced|new_settings|mlflow|taskgraph"
    r"|\.loader$|__main__"
)


def test_every_module_can_be_imported():
    found = [module.name for module in pkgutil.walk_packages(respot.__path__, "respot.")]
    assert len(found) > 300
    for name in found:
        if OTHERS.search(name):
            source = importlib.util.find_spec(name).loader.get_source(name)
            compile(source, name, "exec")
        else:
            importlib.import_module(name)
