"""Compress a model for shipping, beside its scores."""

import gzip
import sys
from pathlib import Path
from urllib.parse import unquote

model, output, *scores = map(Path, sys.argv[1:])
for file in model.iterdir():
    (output / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes(), mtime=0))
lines = (f"{unquote(folder.name)}: {(folder / 'text').read_text()}" for folder in scores)
(output / "scores.txt").write_text("".join(lines))
