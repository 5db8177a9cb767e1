"""Listings, checksums and globs."""
