"""The hook in Keras."""
