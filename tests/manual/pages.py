"""Reading the manual's pages, and doing what they tell."""

import os
import re
import shlex
import signal

from tests.sandbox import RESPOT, ROOT, Running

DOCS, README = ROOT / "docs", ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
# Times, measurements and ids differ from run to run, and a blow-up's step from CPU to CPU.
# So does whether a killed attempt has stored the rows that its resume is checked by.
_IDS = re.compile(r"\b[0-9a-f]{8,16}\b|(?<=  )(same|unchecked)(?=  )")
_NUMBERS = re.compile(r"[A-Z][a-z]{2} \d\d [\d:]+|\S+:\d+|≥|[\d.e-]*\d( (k|M)?B| m?s| min)?")


def blocks(page, language, heading=None):
    return re.findall(rf"```{language}\n(.*?)```", section(page, heading), re.DOTALL)


def section(page, heading):
    text = page.read_text()
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text


def tables(page, first_header):
    """Each table that begins with that header, as rows of cells by their headers."""
    for text in re.findall(rf"(?m)^\| {first_header} \|.*\n(?:\|.*\n)+", page.read_text()):
        headers, _, *rows = (re.split(r" ?\| ?", line)[1:-1] for line in text.splitlines())
        yield [dict(zip(headers, row, strict=False)) for row in rows]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def assert_printed(lines, output):
    """`…` stands for what a page leaves out."""

    def words(text):
        return " ".join(_NUMBERS.sub(" ", _IDS.sub(" ", text)).split())

    for line in lines:
        assert words(line.strip("…")) in words(output), f"{line}\nis not in\n{output}"


def shell(box, script):
    prelude = f'respot() {{ {shlex.join(RESPOT)} "$@"; }}'
    return Running(["bash", "-ec", f"{prelude}\n{script}"], cwd=box.dir, env=box.env)


def commands(transcripts):
    """Each command of some `console` blocks, with the lines that the page shows for it."""
    for told in re.split(r"(?m)^\$ ", "".join(transcripts))[1:]:
        command, *lines = told.splitlines()
        yield command, lines


def follow(box, command, lines, code=0):
    """At a line `^C` it presses Ctrl-C, once exactly the line above has been printed."""
    running = shell(box, command)
    if "^C" in lines:
        running.expect(lines[lines.index("^C") - 1])
        os.killpg(running.pid, signal.SIGINT)
        code = 128 + signal.SIGINT
    assert running.wait() == code, f"{command}\n{running.output}"
    assert_printed([line for line in lines if line != "^C"], running.output)
