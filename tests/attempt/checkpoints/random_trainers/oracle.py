"""Whether what an attempt found is what the folders held at a save."""

import re
from dataclasses import dataclass, field
from posixpath import dirname, join


@dataclass
class Verdict:
    save: int
    faults: list = field(default_factory=list)
    excused: list = field(default_factory=list)  # lost, but named in a warning


def is_named(path, warnings):
    name = re.escape(path.partition("/")[2])
    return any(re.search(rf"(?<![\w.-]){name}(?![\w-]|[./]\w)", line) for line in warnings)


def judge(plan, found, moments, stored, disk, warnings):
    """The best case that can be made for `found`.

    `moments` begins with what the interrupted attempt itself found. `stored` has the saves that
    must have reached the store, each with whether the trainer stood still until it had.
    """
    verdicts = [
        compare(plan, found, moments, index, stored.get(moment["save"]), disk, warnings)
        for index, moment in enumerate(moments)
        if moment["is_complete"]
    ]
    for verdict in verdicts:
        if verdict.save < max(stored):
            verdict.faults.append(f"save {max(stored)} is lost")
    return min(verdicts, key=lambda v: (len(v.faults), len(v.excused), -v.save))


def compare(plan, found, moments, index, stood_still, disk, warnings):
    began = [moments[0], *(moment for moment in moments[:index] if not moment.get("is_saving"))]
    before, then = began[-1]["files"], moments[index]["files"]
    later = moments[index + 1 :]
    verdict = Verdict(number := moments[index]["save"])
    # Nothing shows where the first save of a series ends, unless a format or the trainer says so.
    # A notice does not wait for ever for an optimizer's step.
    is_noticed = any(
        one["by"] == "notice" and not one["saves_at_notice"] for one in plan["interruptions"]
    )
    is_told = plan["is_stated"] and not (plan["has_steps"] and is_noticed)
    may_be_early = not is_told and plan["saves"][number]["is_first"]
    if may_be_early:
        later = [moment for moment in later if moment["save"] == number + 1]
    whole = {description for moment in later for description in moment["whole"]}
    is_exact = (
        stood_still or plan["shape"] == "own loop" or plan["has_steps"]
    ) and not may_be_early

    for path in sorted(then.keys() | found.keys()):
        was, now, role = then.get(path), found.get(path), plan["roles"].get(path)
        is_newer = now and any(moment["files"].get(path) == now for moment in later)
        if role == "without":
            if now and disk != "lasting":
                verdict.faults.append(f"{path} is back, though `without` names it")
        elif now == was or (
            role == "user" and (now == plan["users"][path] or (not number and disk == "new"))
        ):
            pass
        elif role == "chatter" and (number or may_be_early) and size(now) >= size(before.get(path)):
            pass  # It grows all through the save, and has at least what it had as that began.
        elif role == "each step" and is_newer and not is_exact:
            pass
        elif is_newer and now in whole and (may_be_early or (role == "result" and number)):
            pass  # A newer result does no harm.
        elif is_newer and may_be_early and now.startswith("-> "):
            pass
        elif is_newer and number and link_target(path, now) in plan["saves"][number - 1]["entries"]:
            pass  # A link that was moved to this very save goes with it.
        elif path.endswith("/latest") and plan["is_stated"] and not is_dangling(path, found):
            pass  # The format called the save complete before the link was moved.
        elif not now and is_rotated(plan, moments[-1]["save"], path):
            pass
        elif not now and role != "user" and is_named(path, warnings):
            verdict.excused.append(path)
        else:
            verdict.faults.append(
                f"{path}: {now or 'missing'}; at save {number}: {was or 'absent'}"
            )
    return verdict


def is_rotated(plan, number, path):
    """Whether the trainer itself has deleted it by the end of that save."""
    actions = (action for save in plan["saves"][:number] for action in save["afterwards"])
    return any(kind == "remove" and f"{path}/".startswith(f"{top}/") for kind, top, *_ in actions)


def link_target(link, description):
    return join(dirname(link), description[3:]).rstrip("/")


def is_dangling(link, files):
    target = link_target(link, files.get(link, ""))
    return not any(path == target or path.startswith(f"{target}/") for path in files)


def size(description):
    return int(description.split()[0]) if description else 0
