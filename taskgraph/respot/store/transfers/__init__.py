"""Moving sets of files to and from a store."""
