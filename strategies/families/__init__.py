"""Whole Cases, for each family of operations."""
