"""Each value depends on all before it. Each step that is computed is noted in $PROBE/steps."""

import os

NODE = int(os.environ.get("NODE_RANK", 0))
HOLD_AT = int(os.environ.get("HOLD_AT", 0))  # It is inherited, and so in no key.


def advance(value, step):
    with open(os.path.join(os.environ["PROBE"], "steps"), "a") as ledger:
        print(os.environ["RESPOT_KEY"], NODE, step, file=ledger)
    return (value * 31 + step) % 10007
