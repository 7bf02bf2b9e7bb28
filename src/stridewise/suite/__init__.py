"""A run of the suite, as pytest and `stridewise run` share it."""
