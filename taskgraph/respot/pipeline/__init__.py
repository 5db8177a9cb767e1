"""From a pipeline file to a graph of keyed tasks. It reads the project, and writes nothing."""
