"""Runs call plans: the Python engine, and the C engine in front of it."""
