"""A script's own MLflow, TensorBoard and CSV loggers, each of which goes on where it was."""
