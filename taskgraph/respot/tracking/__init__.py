"""Trackers. The store holds the curve, and they get a copy."""
