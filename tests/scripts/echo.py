"""Writes its arguments, and $VALUE, to its output as JSON."""

import json
import os
import sys
from pathlib import Path

seen = {"argv": sys.argv[1:], "env": os.environ.get("VALUE")}
Path(os.environ["RESPOT_OUTPUT_DIR"], "seen.json").write_text(json.dumps(seen))
