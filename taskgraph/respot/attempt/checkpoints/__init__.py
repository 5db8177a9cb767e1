"""Finding, uploading and restoring checkpoints."""
