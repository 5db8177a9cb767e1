"""The hook in Hugging Face's Trainer."""
