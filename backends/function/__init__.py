"""Runs Cases on a user's own function, for `stridewise.check`."""
