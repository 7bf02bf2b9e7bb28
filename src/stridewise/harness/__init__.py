"""Runs Cases on backends, judges them, and searches for failures."""
