"""Score a model on the sentence pairs of standard input."""

import json
import sys
from pathlib import Path

from translate import translator

translate = translator(Path(sys.argv[1]))
pairs = [line.split("\t") for line in sys.stdin]
exact = sum(translate(source) == target.split() for source, target in pairs) / len(pairs)
print(f"{exact:.1%} of {len(pairs)} sentences are exact")
Path(sys.argv[2], "score.json").write_text(json.dumps({"exact": exact}))
