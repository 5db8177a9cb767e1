"""Print a named data set in one or two made-up languages, with a few bad lines among the good."""

import random
import sys

SYLLABLES = [consonant + vowel for consonant in "bdgklmnprstv" for vowel in "aeiou"]
WORDS = [first + second for first in SYLLABLES[:10] for second in SYLLABLES[20:30]]

name, *languages = sys.argv[1:]
chance = random.Random(name + languages[0])
for _ in range(1000):
    words = chance.choices(WORDS, k=chance.randint(3, 9))
    sides = [[w if code == "en" else w[::-1] + code for w in words] for code in languages]
    if "test" not in name and chance.random() < 0.05:
        del sides[-1][1:]
    print(*map(" ".join, sides), sep="\t")
