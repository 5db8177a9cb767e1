"""A task's `data`: where it is, and where the command finds it."""

from __future__ import annotations

import os
import re
from pathlib import Path

from respot.base.addresses import is_bucket, is_on_the_web, resolve_address, web_file_name
from respot.pipeline.commands import Mount
from respot.pipeline.document import Map, Place
from respot.pipeline.families import Family, name_in
from respot.pipeline.graph import Data
from respot.settings.task import DataSettings, Wiring


def mounted_data(family: Family, wiring: Wiring, root: Path) -> tuple[list[Data], list[Mount]]:
    data, mounts = [], []
    for name, how in wiring.data.items():
        node = family.definition["data"]
        place = node.get(name, node).place if isinstance(node, Map) else node.place
        if name in map(name_in, wiring.needs):
            raise node.place.error(f'"{name}" is both data and a need')
        if is_on_the_web(how.at):
            data.append(_on_the_web(name, how, place))
            path = f"{name}/{web_file_name(how.at)}"
        else:
            data.append(item := _elsewhere(name, how, place, root))
            # A file keeps its name. So does a bucket's prefix, which cannot be told from one here.
            # Nor may a key depend on whether this machine has a path that is used in place.
            address = item.address
            is_folder = not is_bucket(address) and (item.in_place or os.path.isdir(address))
            path = name if is_folder else f"{name}/{os.path.basename(address)}"
        mounts.append(Mount(name, path, (path,), data[-1].address if how.in_place else ""))
    return data, mounts


def _on_the_web(name: str, how: DataSettings, place: Place) -> Data:
    if not how.sha256:
        raise place.error(
            f'the data "{name}" is on the web, so it needs a checksum: {{at: URL, sha256: …}}'
        )
    if how.in_place:
        raise place.error(f'the data "{name}" is on the web, so it cannot be used in place')
    if not re.fullmatch(r"(?i)https?://[^\s/?#]+([/?#].*)?", how.at):
        raise place.error(f'the address of the data "{name}" has no host')
    return Data(name, how.at, False, how.sha256.lower())


def _elsewhere(name: str, how: DataSettings, place: Place, root: Path) -> Data:
    if how.sha256:
        raise place.error(
            f'the data "{name}" has a "sha256", which is only for an https:// address'
        )
    try:
        address = resolve_address(how.at, root)
    except ValueError as error:
        raise place.error(f"the data {error}") from None
    # One that is used in place need only be on the machine that runs the task.
    if not (is_bucket(address) or how.in_place or os.path.exists(address)):
        raise place.error(f'the data "{name}" is at {address}, which does not exist')
    if root.is_relative_to(address) or root.resolve().is_relative_to(os.path.realpath(address)):
        raise place.error(f'the data "{name}" must not hold the project folder itself')
    return Data(name, address, how.in_place)
