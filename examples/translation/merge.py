"""Print the texts in these folders, each line once."""

import sys
from pathlib import Path

texts = (Path(folder, "text").read_text() for folder in sys.argv[1:])
print(*dict.fromkeys(line for text in texts for line in text.splitlines()), sep="\n")
