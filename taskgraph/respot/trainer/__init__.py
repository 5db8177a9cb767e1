"""What runs inside the user's process. It needs only the standard library and their framework."""
