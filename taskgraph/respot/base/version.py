"""This release's version, for when a laptop, a driver and an image have different ones."""

VERSION = "0.4.0"
