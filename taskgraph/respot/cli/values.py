"""The kinds of value that flags take."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from respot.base.addresses import resolve_store
from respot.base.units import parse_duration
from respot.formats.checkpoints import parse_format


def parsed_by(parse: Callable[[str], object]) -> Callable[[str], object]:
    def check(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return check


def matching(pattern: str, expected: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
            raise argparse.ArgumentTypeError(f'"{text}" is not {expected}')
        return text

    return check


def count(text: str) -> int:
    return int(matching(r"\d{1,9}", "a whole number")(text))


def positive(text: str) -> int:
    return int(matching(r"0*[1-9]\d{0,8}", "a whole number above 0")(text))


def pair(text: str) -> tuple[str, str]:
    name, _, value = matching(r"[^=]+=.*", "NAME=VALUE")(text).partition("=")
    return name, value


duration = parsed_by(parse_duration)
checkpoint_format = parsed_by(parse_format)
address = parsed_by(lambda text: resolve_store(text, Path.cwd()))
key = matching(r"\w[\w.-]{0,199}", "a key: use letters, digits, _, - and .")
digest = matching(r"[0-9a-f]{32}", "a digest from `respot render`")
