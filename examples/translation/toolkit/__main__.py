"""A word-for-word translator, which stands in for Marian."""

import sys

import train
import use

COMMANDS = {
    "vocab": train.vocab,
    "train": train.train,
    "translate": use.translate,
    "filter": use.keep_likely,
    "quantise": use.quantise,
    "evaluate": use.evaluate,
}
COMMANDS[sys.argv[1]](*sys.argv[2:])
