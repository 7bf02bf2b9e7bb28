"""Combines the functions of `ops/`, which each draw one operation, into parts of longer programs."""
