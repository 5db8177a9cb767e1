"""`respot schema`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from respot.settings.json_schema import pipeline_schema


def add_arguments(parser: ArgumentParser) -> None:
    """It has none."""


def run(arguments: Namespace) -> int:
    print(json.dumps(pipeline_schema(), indent=2))
    return 0
