"""An attempt on several nodes."""
