"""`respot run`: this machine in place of a cluster."""
