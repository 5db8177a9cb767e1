import subprocess

COMPLETE = """
source completion.bash
COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMP_LINE="$*"; COMP_POINT=${#COMP_LINE}
$(complete -p respot | sed 's/.*-F \\([^ ]*\\).*/\\1/')
echo "${COMPREPLY[@]}"
"""


def test_bash_completes_commands_flags_choices_and_paths(box):
    box.write("completion.bash", box.respot("completion", "bash").stdout)
    box.write("saves/model.pt", "")
    box.write("sweep.yaml", "")

    def offered(line):
        words = ["bash", "-c", COMPLETE, "bash", "respot", *line.split()]
        return subprocess.check_output(words, cwd=box.dir, text=True).split()

    assert offered("su") == ["submit", "submissions"]
    assert offered("submit --to sl") == ["slurm"]
    assert offered("run sw") == ["sweep.yaml"]
    assert offered("checkpoints rollback --u") == ["--undo"]
    assert offered("exec --checkpoint-dir s") == ["saves"]
