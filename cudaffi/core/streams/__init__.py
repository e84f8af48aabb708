"""Streams and events, and the order of the work on them."""
