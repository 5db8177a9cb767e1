"""The frameworks' options, and sets of them in which each value meets each other one."""

import itertools
from random import Random

FLAG = [False, True]
WORKERS = ["none", "one", "lasting"]
LIGHTNING = {
    "callback": [
        *("none", "backbone", "accumulation", "swa", "ema", "rate finder", "size finder"),
        *("early stop", "pruning", "top k"),
    ],
    "loader": ["shuffled", "own generator", "stream", "stateful", "two"],
    "strategy": ["one", "ddp", "fsdp2"],
    "schedule": ["none", "by epoch", "by step", "plateau"],
    "validation": ["by epoch", "in an epoch", "across epochs", "at times"],
    "workers": WORKERS,
    "reload": [0, 1, 2],
    "accumulation": [1, 2],
    "optimization": ["automatic", "manual"],
    "precision": ["32-true", "bf16-mixed"],
    "end": ["epochs", "steps"],
    "clip": [None, 0.5],
    **dict.fromkeys(("noisy", "norm", "frozen", "asynchronous"), FLAG),
}
HUGGING_FACE = {
    "schedule": ["linear", "cosine_with_restarts", "constant", "reduce_lr_on_plateau"],
    "data": ["shuffled", "in order", "stream", "no skip"],
    "saves": ["no", "steps", "epoch", "best"],
    "optimizer": ["adamw_torch", "adafactor", "sgd"],
    "workers": WORKERS,
    "evaluates": ["never", "at times", "at the start too"],
    "best": ["no", "at the end", "early stop"],
    "strategy": ["one", "ddp"],
    "accumulation": [1, 3],
    "warm-up": [0, 2],
    "end": ["epochs", "steps"],
    "limit": [None, 1],
    "data seed": [None, 3],
    **dict.fromkeys(("noisy", "bf16", "drop last", "size finder", "callback states"), FLAG),
    **dict.fromkeys(("thaws", "model_init"), FLAG),
}
LOOP = {
    "loader": ["shuffled", "own generator", "own noise", "stateful", "stream", "bar"],
    "prepared": ["no", "accelerate", "fabric"],
    "strategy": ["one", "ddp", "fsdp2"],
    "workers": WORKERS,
    "accumulation": [1, 2],
    "end": ["epochs", "break"],
    **dict.fromkeys(("noisy", "scaler", "thaws", "validates"), FLAG),
}
SYNCED = {"sync_ref_model": True, "ref_model_sync_steps": 2}
TRL = [
    {"trainer": name, "settings": settings, "ranks": 1}
    for name, settings in [
        ("GRPO", {"num_iterations": 2, "beta": 0.1, **SYNCED}),
        ("GRPO", {"steps_per_generation": 3, "gradient_accumulation_steps": 2}),
        ("RLOO", {"num_iterations": 2, **SYNCED}),
        ("DPO", SYNCED),
        ("DPO", {"precompute_ref_log_probs": True}),
        ("KTO", SYNCED),
        ("SFT", {"neftune_noise_alpha": 5}),
        ("Reward", {}),
        ("Distillation", {}),
    ]
]
# Beyond the pairs.
SHARDED = [
    *(("huggingface", strategy) for strategy in ("fsdp2", *(f"deepspeed {n}" for n in "123"))),
    *(("lightning", strategy) for strategy in ("fsdp", "deepspeed")),  # These need a GPU.
]
# What the framework itself refuses, or fails at with no interruption.
REFUSED = [
    {"optimization": ["manual"], "clip": [0.5]},
    {"optimization": ["manual"], "callback": ["accumulation", "swa"]},
    {"callback": ["accumulation"], "accumulation": [2]},
    {"callback": ["size finder"], "strategy": ["ddp"]},
    {"callback": ["swa", "size finder"], "loader": ["stream"]},
    {"callback": ["early stop"], "validation": ["at times"]},
    {
        "strategy": ["fsdp2"],
        "callback": ["backbone", "swa", "ema", "rate finder", "size finder", "pruning"],
    },
    {"strategy": ["fsdp2"], "asynchronous": [True]},
    {"strategy": ["ddp"], "thaws": [True]},
    {"strategy": ["fsdp2"], "thaws": [True]},
    {"strategy": ["fsdp2"], "scaler": [True]},
    {"strategy": ["fsdp2"], "prepared": ["accelerate", "fabric"]},
    {"loader": ["stateful"], "prepared": ["accelerate"]},
]


def plain(name):
    """The first value of each option."""
    options = {"lightning": LIGHTNING, "huggingface": HUGGING_FACE, "loop": LOOP}[name]
    return {option: values[0] for option, values in options.items()} | {"ranks": 1}


def covering(options):
    """Greedily, and the same each time."""

    def is_allowed(own):
        return not any(all(own.get(n, ...) in v for n, v in rule.items()) for rule in REFUSED)

    def pairs_in(own):
        return set(map(frozenset, itertools.combinations(own.items(), 2)))

    values = [(name, value) for name in options for value in options[name]]
    due = [frozenset(p) for p in itertools.combinations(values, 2) if len(dict(p)) == 2]
    due, chance, found = [p for p in due if is_allowed(dict(p))], Random(0), []
    while due:
        own, left = dict(due[0]), set(due)
        for name in chance.sample(list(options), len(options)):
            if name not in own:
                allowed = [v for v in options[name] if is_allowed(own | {name: v})]
                gains = [sum({(name, v), other} in left for other in own.items()) for v in allowed]
                own[name] = allowed[gains.index(max(gains))]
        covered = pairs_in(own)
        due = [pair for pair in due if pair not in covered]
        found.append({n: own[n] for n in options} | {"ranks": 1 + (own["strategy"] != "one")})
    return found
