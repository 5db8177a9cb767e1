"""For each command that has any, the words without which it does not parse."""

REQUIRED = {
    "checkpoints explain": ["."],
    "completion": ["bash"],
    "exec": ["--", "true"],
    "reconcile": ["--store=s", f"--submission={'0' * 32}"],
    "render": ["--to=slurm"],
    "submit": ["--to=slurm"],
}
