"""Drop the sentence pairs whose sides differ in length."""

import sys

for line in sys.stdin:
    source, target = line.split("\t")
    if len(source.split()) == len(target.split()):
        sys.stdout.write(line)
