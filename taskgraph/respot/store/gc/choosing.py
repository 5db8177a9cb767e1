"""What `respot gc` may delete, from an inventory. No I/O."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from respot.store import paths
from respot.store.api import Object
from respot.store.catalog.descriptions import Uses
from respot.store.gc.inventory import Inventory, Key
from respot.store.gc.leases import Lease

# For how long work that shows no sign of life may yet be waiting in a queue.
PATIENCE = 7 * 86400.0


@dataclass(frozen=True)
class Wanted:
    """The keys that the user would be rid of."""

    keys: Collection[str] = ()
    older_than: float | None = None


@dataclass(frozen=True)
class Choice:
    doomed: list[str]
    spared: dict[str, str]  # those that were wanted, each with the reason


def choose_keys(inventory: Inventory, wanted: Wanted, stay: Collection[str] = ()) -> Choice:
    def is_wanted(name: str, key: Key) -> bool:
        age, limit = inventory.time - key.active, wanted.older_than
        is_void = key.state.is_deleted or (not key.state.label and age > PATIENCE)
        return name not in stay and (
            name in wanted.keys or is_void or (limit is not None and age > limit)
        )

    keys = inventory.keys
    chosen = {name for name, key in keys.items() if is_wanted(name, key)}
    reasons = {name: "it is running" for name, key in keys.items() if key.is_live}
    reasons |= {name: "it lies behind a link" for name, key in keys.items() if key.is_behind_link}
    for lease in in_force(inventory).values():
        reason = (
            "a submission may yet need it. `respot cancel` ends the submission"
            if lease.is_submitted
            else "a `run` or `submit` is at work on it"
        )
        reasons = dict.fromkeys((*lease.keys, *lease.uses.keys), reason) | reasons
    reasons = dict(_reused(inventory, wanted)) | reasons
    needs = needs_of(inventory)
    due = deque(
        n for n, key in keys.items() if n in reasons or (n not in chosen and key.state.label)
    )
    seen = set(due)
    while due:
        for needed, how in needs[name := due.popleft()].items():
            if needed in keys and needed not in seen:
                seen.add(needed)
                due.append(needed)
                reasons[needed] = f"{name} {how} it"
    return Choice(
        sorted(chosen - seen),
        {name: reasons[name] for name in sorted(chosen & seen) if keys[name].state.label},
    )


def _reused(inventory: Inventory, wanted: Wanted) -> Iterator[tuple[str, str]]:
    """A reuse is as old as its last submission. By name, it holds until its label has moved on."""
    for reuses in inventory.reuses.values():
        for reuse in reuses.tasks.values():
            last = inventory.labels.get(paths.label_path(reuses.pipeline, reuse.label))
            if wanted.older_than is None:
                holds = bool(last and last.key == reuse.key)
            else:
                holds = inventory.time - reuse.time <= wanted.older_than
            if holds and (key := inventory.keys.get(reuse.key)) and key.state.output:
                yield reuse.key, f"the task {reuse.label} of {reuses.pipeline} reuses it"


def needs_of(inventory: Inventory) -> dict[str, dict[str, str]]:
    """For each key, the keys that it cannot do without, and why."""
    needs: dict[str, dict[str, str]] = {name: {} for name in inventory.keys}
    for last in inventory.labels.values():  # Before 0.3.0 only these say what a key reads.
        read = (key.partition("@")[0] for key in last.recipe.get("needs", {}).values())
        needs.get(last.key, {}).update(dict.fromkeys(read, "reads"))
    for name, key in inventory.keys.items():
        if key.description:
            needs[name].update(dict.fromkeys(key.description.uses.keys, "reads"))
        for origin in filter(None, (state.origin for state in key.states)):
            needs[name][origin.key] = "branches from" if origin.is_branch else "continues"
        needs[name].pop(name, None)
    return needs


def in_force(inventory: Inventory) -> dict[str, Lease]:
    def holds(lease: Lease) -> bool:
        if not lease.is_submitted:
            return lease.is_held
        keys = [inventory.keys[name] for name in lease.keys if name in inventory.keys]
        lost: set[str] = set()  # A key comes after its needs.
        for key in (key for key in keys if not key.is_finished):
            description = None if key.state.origin else key.description
            needs = set(description.recipe["needs"].values() if description else ())
            needs -= set(description.optional if description else ())
            if key.state.failed or key.state.cancelled or lost.intersection(needs):
                lost.add(key.state.key)
        is_due = len(lost) + sum(key.is_finished for key in keys) < len(lease.keys)
        active = max([lease.time, *(key.active for key in keys if not key.state.is_deleted)])
        return (is_due and inventory.time - active < PATIENCE) or any(key.is_live for key in keys)

    return {path: lease for path, lease in inventory.leases.items() if holds(lease)}


def unneeded(inventory: Inventory, doomed: Collection[str]) -> dict[str, list[Object]]:
    """By top folder, the objects outside `tasks` that no kept key and no lease needs."""
    kept = {name: key for name, key in inventory.keys.items() if name not in doomed}
    leases = in_force(inventory).values()
    leased = {name for lease in leases for name in lease.keys}
    uses = [
        *(lease.uses for lease in leases),
        *(key.description.uses for key in kept.values() if key.description),
    ]
    states = [state for key in kept.values() for state in key.states]
    uses += [Uses(code=code) for state in states for code in (state.code, state.last_code)]
    unfinished = leased | {name for name, key in kept.items() if not key.state.output}
    known = leased | set(kept)
    last = {
        paths.submission_path(t.submission) for t in inventory.pipelines.values() if t.submission
    }
    submissions = {
        path
        for path, keys in inventory.submissions.items()
        if (known if path in last or path in inventory.rendered else unfinished).intersection(keys)
    }
    uses += [own for path, own in inventory.rendered.items() if path in submissions]
    needed = {
        "code": {one.code for one in uses},
        "data": {name for one in uses for name in one.data},
        "inputs": {name for one in uses for name in one.inputs},
        "runs": {state.wandb_id for state in states},
        paths.INDEX: set(inventory.keys) | leased,
    }
    # A key from before 0.3.0 does not say what it reads.
    silent = (key for key in kept.values() if key.state.code and not key.description)
    if any(not key.state.output and inventory.time - key.active < PATIENCE for key in silent):
        del needed["code"], needed["data"], needed["inputs"]
    found = {top: list(_others(inventory, top, names)) for top, names in needed.items()}
    gone = {
        *(set(inventory.submissions) - submissions),
        *(path for path, one in inventory.labels.items() if not known & {one.key, one.before}),
    }
    gone |= {
        path
        for path, target in inventory.pipelines.items()
        if target.submissions
        and not submissions & {*map(paths.submission_path, target.submissions)}
    }
    sent = [path for path, keys in inventory.sent.items() if known.isdisjoint(keys)]
    gone |= {*sent, *map(paths.end_path_of, sent)}
    for path, reuses in inventory.reuses.items():
        gone |= {path} if known.isdisjoint(one.key for one in reuses.tasks.values()) else set()
    for top in ("pipelines", "submissions", "labels", paths.SENT, paths.REUSES):
        found[top] = [one for one in inventory.shared[top] if one.path in gone]
    return {top: objects for top, objects in found.items() if objects}


def _others(inventory: Inventory, top: str, needed: Collection[str]) -> Iterator[Object]:
    for one in inventory.shared[top]:
        name = one.path.split("/")[1]
        if name.startswith(paths.TEMPORARY):  # A write that is under way, or was killed.
            is_needed = inventory.time - one.modified < PATIENCE
        else:
            is_needed = name in needed or name.rpartition(".")[0] in needed
        if not is_needed:
            yield one
