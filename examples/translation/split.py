"""Cut the first column of the texts in some folders into numbered chunks."""

import sys
from pathlib import Path

count, output, *folders = sys.argv[1:]
lines = [line for folder in folders for line in Path(folder, "text").read_text().splitlines()]
for chunk in range(int(count)):
    sentences = (line.partition("\t")[0] for line in lines[chunk :: int(count)])
    Path(output, str(chunk)).write_text("".join(f"{sentence}\n" for sentence in sentences))
