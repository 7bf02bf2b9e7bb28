"""Turns one Case into others: simpler ones, and ones that the same compiled program can run."""
