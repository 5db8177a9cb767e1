import subprocess

import pytest

from respot.shell.pipes import hiding_pipes, with_guarded_pipes

START = "crash() { echo half; return 3; }\n"


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("script", "code", "printed"),
    [
        ("crash | tee log; echo next", 3, "half"),
        ("crash 2>&1 | grep -v x | tee -a log && echo next", 3, "half"),
        ("cd . && A=1 crash \\\n  --lr 1 |\n  cat # note\necho next", 3, "half"),
        ("for n in 1 2; do crash | tee log; done", 3, "half"),
        ("(crash | sed s/a/e/); echo next", 3, "helf"),
        ("crash | cat || echo caught $?", 0, "half caught 3"),
        ("if crash | cat; then echo yes; else echo no; fi", 0, "half no"),
        ("! crash | cat", 0, "half"),
        ("sh -c 'kill -9 $$' | cat", 137, ""),
        ("printf 'b\\na\\n' | sort | tee log; cat log", 0, "a b a b"),
        ("seq 2 | tee /no/such/folder", 1, "1 2"),
        ("set -- a b; printf '%s ' \"$@\" | cat & wait", 0, "a b"),
        ("seq 9999999 | head -1; echo next", 0, "1 next"),
        ("seq 9999999 | tee log | sed 1q", 0, "1"),
        ("seq 9999999 | grep -m1 1", 0, "1"),
        ("echo a | grep b | wc -l", 0, "0"),
        ("echo 'crash | tee log' \"$(seq 1 | cat)\" a\\|cat", 0, "crash | tee log 1 a|cat"),
        ("case cat in seq|cat) echo matched;; esac", 0, "matched"),
        ("cat <<EOF | cat\ncrash | cat\nEOF\ncrash | cat", 3, "crash | cat half"),
        ("(seq 1) 2>&1 | cat; { seq 1; } | cat; seq 1 | { cat; }", 0, "1 1 1"),
    ],
)
def test_a_crash_in_a_pipe_shows_and_all_else_is_as_it_was(tmp_path, shell, script, code, printed):
    command = with_guarded_pipes([shell, "-ec", START + script])
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, done.stdout.split()) == (code, printed.split()), done.stderr


@pytest.mark.parametrize(
    ("script", "hides"),
    [
        ("python train.py | tee log", False),
        ("python show.py | head", False),
        ("zcat data.gz | python train.py", False),
        ("set -o pipefail; python clean.py | python train.py", False),
        ("python clean.py | python train.py", True),
        ("(cd src && python train.py) | tee log", True),
        ("for n in 1 2; do python train.py; done | tee log", True),
        ("python train.py |& tee log", True),
        ("python train.py | tee >(gzip > log.gz)", True),
    ],
)
def test_a_pipe_that_cannot_be_guarded_is_named(script, hides):
    assert bool(hiding_pipes(["bash", "-ec", script])) == hides
    assert not hiding_pipes(["bash", "-eo", "pipefail", "-c", script])
