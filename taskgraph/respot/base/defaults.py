"""Defaults that the settings and the trainer share."""

from __future__ import annotations

DEFAULT_EVERY = 600.0
DEFAULT_GRACE = 30.0
DEFAULT_KEEP = 3
