"""Draws the whole Cases of the suite's properties, from `ops/` and `programs/`."""
