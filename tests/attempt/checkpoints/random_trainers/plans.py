"""A seed gives a plan: what a trainer writes, where it is interrupted, and on what disk it resumes.

Paths begin with `checkpoints/` or `output/`, or with `save/` for an own loop's folder. An action is
`["write", path, temporary path or None]`, `["link", path, target]`, `["rename", path, new path]`,
`["append", path, whether it stays open]` or `["remove", path]`.
"""

import random
from itertools import islice
from posixpath import basename, dirname, join

SAVES = 10  # enough for two attempts
WORDS = """
acorn anchor apple apron arrow attic autumn badge bakery balloon bamboo barrel basket beach bell
bench berry bicycle blanket bottle bridge brook bucket butter button cabin camel candle canvas
carpet castle cellar chalk cherry chimney circle cliff clock cloud copper cotton cradle curtain
desert dolphin drawer eagle engine evening feather fence field final first flour forest fountain
garden ginger glove granite hammer harbor harvest honey island jacket kettle ladder lantern lemon
letter main market meadow mirror morning needle new night ocean old orchard other paper pebble
pencil pepper pillow planet pocket rabbit record report ribbon river saddle second shadow silver
spring stone story summer table thunder timber tunnel valley velvet village wagon walnut window
""".split()  # noqa: SIM905
FOLDERS = ["runs", "exp 1", "tmp", "logs", "modèle_模型", "lr0.001_bs32", "seed_7", "2019"]
SHAPES = ["folders"] * 3 + ["files"] * 2 + ["in place"] * 3 + ["marker", "huggingface"]
SHAPES += ["own loop"] * 2
SAVE_NAMES = [
    "step_{step}",
    "{step}",
    "iter_{step:07}",
    "ckpt-{step}",
    "epoch{epoch}_step{step_in_epoch}",
    "epoch={number}-val_loss={loss:.3f}",
    "temp0.7_step{step}",
    "größe 2 step {step}",
    *["{word}_{step}", "{word}{number}", "{word}-{number:03}"] * 2,
]
PARTS = [
    ["model{}"],
    ["last{}"],
    ["model{}", "optimizer{}"],
    ["model{}", "optimizer{}", "progress.json"],
    [f"model-0000{i}-of-00003{{}}" for i in (1, 2, 3)],
    [f"rank{i}{{}}" for i in range(4)],
    ["shard_0{}", "shard_1{}", "meta.json"],
    ["model/weights{}", "optimizer/state{}"],
    ["rank_0/state{}", "rank_1/state{}"],
    *[["A{}"], ["A{}", "B{}"], ["A{}", "B{}", "C.json"], ["A/B{}", "C/B{}"]] * 2,
    [f"A_{i}{{}}" for i in range(3)],
]
USERS_FILES = ["config.yaml", "notes 1.txt", "base/model.safetensors", "init_step_5.pt"]


def make_plan(seed):
    rng = random.Random(seed)
    words = iter(rng.sample(WORDS, 30))
    shape = rng.choice(SHAPES)
    plan = {
        "seed": seed,
        "shape": shape,
        "checkpoints": rng.choice(["out", "out", "runs/exp1", "distill_temp2", "my tmp"]),
        "output": rng.choice(["result", "logs/final"]),
        "flags": [],
        "is_stated": shape in ("marker", "huggingface", "own loop"),
        "has_steps": False,  # of a real PyTorch optimizer
        "roles": {},
        "chatter": None,
    }
    depth = 0 if shape == "own loop" else rng.choice([0, 0, 1, 1, 2, 3])
    base = join("checkpoints", *rng.sample([*FOLDERS, *islice(words, 8)], depth))
    if shape == "marker":
        plan["flags"].append("--checkpoint-format=marker:DONE")
    elif shape == "huggingface" and rng.random() < 0.5:
        plan["flags"].append("--checkpoint-format=huggingface")
    if seed % 16 == 15 and shape != "own loop":
        plan["has_steps"] = plan["is_stated"] = True
    plan["saves"] = make_saves(rng, plan, base, words)
    add_other_files(rng, plan, base, words)
    plan["interruptions"] = [make_interruption(rng, plan) for _ in range(rng.choice([1, 1, 1, 2]))]
    return plan


def make_saves(rng, plan, base, words):
    shape, named = plan["shape"], {letter: next(words) for letter in "ABC"}
    suffix = rng.choice([".pt", ".pt", ".safetensors", ".bin", ".pkl", ".json", ".npz"])
    suffix = ".pt" if plan["has_steps"] and suffix == ".json" else suffix
    parts = [part.format(suffix).translate(str.maketrans(named)) for part in rng.choice(PARTS)]
    naming = rng.choice(SAVE_NAMES).replace("{word}", next(words))
    if shape == "files":
        parts = [part.replace("/", "_") for part in parts]
    elif shape == "marker":
        parts.append("DONE")
    elif shape == "huggingface":
        naming = "checkpoint-{step}"
        parts = ["config.json", "model.safetensors", "optimizer.pt", "trainer_state.json"]
    has_folders = shape in ("folders", "marker", "huggingface")
    temporary = rng.choice([None, None, "{}.tmp", ".{}.part", "tmp_{}"])
    renames_folder = has_folders and temporary and rng.random() < 0.5
    stages = rng.choice([("stage1", "stage2"), (next(words), next(words))])
    second_stage = rng.choice([2, 3]) if shape != "own loop" and rng.random() < 0.2 else None
    is_series = shape not in ("in place", "own loop")
    rotation = rng.choice([None, None, 1, 2]) if is_series else None
    has_latest = is_series and rng.random() < 0.25
    refers_to_best = is_series and rng.random() < 0.25
    stride = rng.choice([1, 50, 100])

    saves, series = [], []
    for index in range(SAVES):
        if index == second_stage:
            series = []
        home = join(base, stages[index >= second_stage]) if second_stage else base
        number = len(series) + 1
        name = naming.format(
            number=number,
            step=number * stride,
            epoch=(number + 1) // 2,
            step_in_epoch=(300 if number % 2 == 0 else 200),
            loss=rng.uniform(0.1, 3),
        )
        folder = join(home, name) if has_folders else "save" if shape == "own loop" else home
        files = [
            join(folder, p.replace(".", f"_{name}.") if shape == "files" else p) for p in parts
        ]
        entries = [folder] if has_folders else files
        if renames_folder:
            draft = join(home, temporary.format(name))
            actions = [["write", join(draft, part), None] for part in parts]
            actions.append(["rename", draft, folder])
        else:
            actions = [["write", file, beside(file, temporary)] for file in files]
        save = {
            "files": files,
            "entries": entries,
            "series": home,
            "is_first": not series,
            "step": [],
            "actions": actions,
            "afterwards": [],
            # With no word, format, marker or step, only the pause after a save shows its end.
            "waits": shape != "own loop" and (not plan["is_stated"] or rng.random() < 0.6),
        }
        if refers_to_best and number == 2:
            best = basename(series[0]["entries"][0])
            actions.insert(0, ["link", join(home, "best_link"), best])
        if has_latest:
            save["afterwards"].append(["link", join(home, "latest"), basename(entries[0])])
        if rotation and len(series) >= rotation + refers_to_best:
            save["afterwards"] += [["remove", entry] for entry in series[-rotation]["entries"]]
        series.append(save)
        saves.append(save)
    return saves


def beside(file, temporary):
    return temporary and join(dirname(file), temporary.format(basename(file)))


def add_other_files(rng, plan, base, words):
    def add(chance, role, names, homes=(base, "checkpoints", "output")):
        path = join(rng.choice(homes), rng.choice(names))
        if rng.random() >= chance:
            return None
        plan["roles"][path] = role
        return path

    def each_step(action):
        for save in plan["saves"]:
            save["step"].append(action)

    def name_in(flag, path):
        plan["flags"].append(f"--checkpoint-{flag}={path.removeprefix('checkpoints/')}")

    names = [next(words) + suffix for suffix in (".json", ".state", ".pkl", ".log")]
    if position := add(0.45, "each step", names, (base, "checkpoints")):
        each_step(["write", position, beside(position, rng.choice([None, "{}.tmp"]))])
        if rng.random() < 0.3 and plan["shape"] != "own loop":
            name_in("with", position)
    if log := add(0.4, "each step", ["train.log", "tb/events.out.tfevents.1700000000.host"]):
        each_step(["append", log, True])
    if metrics := add(0.35, "each step", ["metrics.csv", "history.jsonl"]):
        each_step(["append", metrics, False])
    plan["chatter"] = add(0.15, "chatter", ["stdout.txt", "gpu_usage"])
    if cache := add(0.2, "without", ["features.cache", "scratch/block.bin"], ["checkpoints"]):
        each_step(["write", cache, None])
        name_in("without", "*.cache" if cache.endswith(".cache") else "scratch/*")
    if settings := add(0.3, "result", ["args.json", "vocab.spm", ".hydra/overrides.yaml"]):
        plan["saves"][0]["step"].insert(0, ["write", settings, None])
    if best := add(0.35, "result", ["best.pt", f"{next(words)}_best.safetensors"]):
        for save in plan["saves"]:
            if rng.random() < 0.6:
                save["actions"].insert(0, ["write", best, None])
    if rng.random() < 0.4:
        names = ["member_{}.pt", f"{next(words)}_{{}}.npz", f"201{{}}/{next(words)}.json"]
        home, name = rng.choice([base, "output"]), rng.choice(names)
        for index, save in enumerate(plan["saves"]):
            path = add(1, "result", [name.format(index)], [home])
            save["actions"].insert(0, ["write", path, None])
    for name in USERS_FILES:
        add(0.15, "user", [name], ["checkpoints", "checkpoints", "output"])
    first, last = plan["saves"][0], plan["saves"][-1]
    is_fixed = plan["shape"] == "in place" and first["files"] == last["files"]
    if is_fixed and len(first["files"]) > 1 and rng.random() < 0.3:
        name_in("with", first["files"][-1])


def make_interruption(rng, plan):
    by = rng.choice(["kill", "notice"])
    where = rng.choice(["after a save", "between saves", "between files", "inside a file"])
    saves = rng.choice([0, 1, 1, 2, 2, 2, 3, 3])
    return {
        "by": by,
        "where": where,
        "saves": saves or int(where == "after a save"),  # complete in this attempt
        "fraction": round(rng.random(), 2),  # of the save that is cut short
        "pause": rng.choice([0, 0, 0.3, 1, 2.5]),  # in which respot may take half a save for one
        "saves_at_notice": by == "notice" and (plan["shape"] == "own loop" or rng.random() < 0.4),
        "waits": by == "kill" and rng.random() < 0.8,  # for the last save to be in the store
        "disk": rng.choice(["new", "new", "new, with the user's files", "lasting", "lasting"]),
    }
