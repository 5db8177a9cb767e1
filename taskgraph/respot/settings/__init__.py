"""Every setting of a pipeline and flag of `exec`, declared once."""
