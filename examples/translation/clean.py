"""Drop the lines that are very short, or whose sides differ in length."""

import sys

for line in sys.stdin:
    lengths = {len(side.split()) for side in line.split("\t")}
    if len(lengths) == 1 and min(lengths) > 1:
        sys.stdout.write(line)
