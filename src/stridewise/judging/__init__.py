"""Compares what a backend did with what the oracle says."""
