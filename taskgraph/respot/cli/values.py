"""Use `respot.settings.values`."""

from respot.settings.values import address, count, digest, key, positive

__all__ = ["address", "count", "digest", "key", "positive"]
