"""From source text to object code."""
