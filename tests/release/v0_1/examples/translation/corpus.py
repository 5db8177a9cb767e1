"""Print a named data set of a made-up language pair, with some bad lines, as real ones have."""

import random
import sys

SYLLABLES = [consonant + vowel for consonant in "bdgklmnprstv" for vowel in "aeiou"]
WORDS = [first + second for first in SYLLABLES[:20] for second in SYLLABLES[20:30]]


def translate(words: list[str]) -> list[str]:
    return [word[::-1] + "n" for word in words]


if __name__ == "__main__":
    chance = random.Random(sys.argv[1])
    for _ in range(1000):
        source = chance.choices(WORDS, k=chance.randint(3, 9))
        target = translate(source)[: 1 if chance.random() < 0.05 else None]
        print(" ".join(source), " ".join(target), sep="\t")
