"""The script in a command such as `sh -c SCRIPT`, and where its lines cut a command in two."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Sequence

from respot.shell.quoting import skeleton

SHELLS = {"sh", "ash", "bash", "dash", "fish", "ksh", "mksh", "zsh", "csh", "tcsh"}
# These start the trainer. Signalled, they would kill it, or its data loaders, before its last save.
LAUNCHERS = {
    *("torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate"),
    *("accelerate.commands.launch", "deepspeed", "deepspeed.launcher.launch"),
    *("mpirun", "mpiexec", "orterun", "prterun", "orted", "prted", "hydra_pmi_proxy"),
    *("uv", "uvx", "poetry", "pipenv", "pdm", "hatch", "pixi", "conda", "mamba", "micromamba"),
    *("time", "timeout", "flock", "sudo", "setsid", "tini", "dumb-init"),
}
_STARTERS = LAUNCHERS | {
    *("env", "exec", "nice", "nohup", "stdbuf", "taskset", "numactl", "xvfb-run"),
    *("srun", "apptainer", "singularity", "docker", "podman"),
}
_PROGRAM_FILE = re.compile(r"python[\d.]*|.*\.(py|sh)")
# After a line that ends so, a deeper one is meant to be what it is.
_OPENER = re.compile(r"([;&|(){}]|(?<!\S)(do|then|else|in|if|elif|while|until))\s*$")


def script_index(command: Sequence[str]) -> int | None:
    """Where the script of `sh -c SCRIPT` is. Words after it would only set $0 and $1."""
    for start, program in enumerate(command):
        if os.path.basename(program) in SHELLS:
            for index, (option, script) in enumerate(
                itertools.pairwise(command[start + 1 :]), start + 2
            ):
                if re.fullmatch(r"-[a-z]*c[a-z]*", option):
                    if _is_started(command[:start], script):
                        return index
                    break
                if not option.startswith("-") and command[index - 2][-1:] != "o":
                    break
    return None


def _is_started(before: Sequence[str], script: str) -> bool:
    """Whether a shell's name is a program here. In `t.py --src sh -c a.yml` it is a language."""
    names = [os.path.basename(word) for word in before if not re.match(r"\w+=", word)]
    is_an_argument = any(map(_PROGRAM_FILE.fullmatch, names))
    if not names or (names[0] in _STARTERS and not is_an_argument):
        return True
    is_a_value = is_an_argument and before[-1].startswith("-") and before[-1] != "--"
    return len(script.split()) > 1 and not is_a_value


def cuts_in(script: str) -> Iterator[str]:
    """Where what was meant for one command has become two, or has a stray space in it."""
    plain = skeleton(script)
    for found in re.finditer(r"(?<=[ \t])__", plain):
        if re.match(r"\\[ \t]", script[found.start() :]):
            word = (script[found.end() :].split() or ["the end"])[0]
            yield f'a backslash before "{word}" that ends no line, and so passes on a space'
    lines = re.finditer(r"(?m)^([ \t]*)(\S.*)", plain)
    for above, line in itertools.pairwise(lines):
        is_rest = len(line[1]) > len(above[1]) or line[2].startswith(("-", "|", "&&"))
        if is_rest and not _OPENER.search(above[2]):
            word = script[line.start(2) :].split()[0]
            yield f'a line break before "{word}", which the shell takes for a new command'
