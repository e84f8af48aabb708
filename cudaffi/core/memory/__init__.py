"""Buffers, and the ways to allocate and copy them."""
