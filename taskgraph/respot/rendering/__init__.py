"""Jinja2 templates, and their limits."""
