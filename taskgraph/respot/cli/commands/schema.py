"""`respot schema`."""

from __future__ import annotations

import json
from argparse import Namespace

from respot.settings.json_schema import pipeline_schema


def main(arguments: Namespace) -> int:
    print(json.dumps(pipeline_schema(), indent=2))
    return 0
