"""Loaded code, its arguments, and launches."""
