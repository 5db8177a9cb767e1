"""The hook in Lightning."""
