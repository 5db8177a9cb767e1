"""Defaults that the settings and the trainer share."""

from __future__ import annotations


class Automatic(float):
    """`auto`. Its number is for what cannot choose: a template, or a script outside respot."""


DEFAULT_EVERY = Automatic(600)
DEFAULT_GRACE = 30.0
DEFAULT_KEEP = 3
