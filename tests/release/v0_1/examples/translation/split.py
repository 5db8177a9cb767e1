"""Cut standard input into numbered chunks."""

import sys
from pathlib import Path

count, folder, lines = int(sys.argv[1]), Path(sys.argv[2]), sys.stdin.readlines()
for chunk in range(count):
    start, end = (len(lines) * edge // count for edge in (chunk, chunk + 1))
    (folder / f"{chunk}.txt").write_text("".join(lines[start:end]))
