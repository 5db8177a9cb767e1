"""In a shell string a value stays one word of plain text. Real shells are the judges."""

import random
import subprocess

import pytest

from respot.shell.quoting import quoters

VALUES = [
    "",
    "a b",
    "$(id)",
    "`id`",
    "it's",
    '"',
    "\\",
    "*",
    "~",
    "a\nb",
    "; exit 1",
    "#",
    "2",
    "é",
]
_rng = random.Random(0)
VALUES += ["".join(_rng.choices(" '\"\\$`(){}#;&|<>*!\n\ta=", k=8)) for _ in range(40)]

# Each prints <value> and nothing else; @ marks the place.
SCRIPTS = [
    "printf '<%s>' @",
    "printf %s '<@>'",
    'printf %s "<@>"',
    'printf %s "it\'s" >/dev/null; printf %s \\<@\\>',
    "printf %s \"$(printf '<%s>' @)\"",
    'printf %s "$(printf %s "<@>")"',
    "printf %s \"$(case a in a) printf '<%s>' @;; esac)\"",
    "# it's a comment\nprintf '<%s>' @",
    ": $((1 + (2))) ${#X} ${X:-y} # don't\n(printf '<%s>' @)",
    'printf %s "<$UNSET@>"',
    "printf '<%s>' @>&1",
    "head -c -1 <<END\n<@>\nEND",
    "head -c -1 <<'END'\n<@>\nEND",
    "cat >/dev/null <<END\nit's\nEND\nprintf '<%s>' @",
]


def interpolate(script, value):
    [quote] = quoters(script.split("@"))
    return script.replace("@", quote(value))


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_value_stays_text_wherever_it_stands(shell, script):
    whole = "\n".join(interpolate(script, value) for value in VALUES)
    printed = subprocess.run([shell, "-ec", whole], capture_output=True, text=True, check=True)

    assert printed.stdout == "".join(f"<{value}>" for value in VALUES)


@pytest.mark.parametrize(
    "script", ["x `y @`", "x ${A:-@}", "x $((@))", "cat <<END\n@\nEND", "x \\@"]
)
def test_a_place_that_cannot_hold_a_value_is_refused(script):
    with pytest.raises(ValueError, match="value"):
        interpolate(script, "a\nEND\nid")
