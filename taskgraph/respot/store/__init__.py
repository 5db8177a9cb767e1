"""The store: reading and appending journals, and moving files. docs/store.md has the format."""
