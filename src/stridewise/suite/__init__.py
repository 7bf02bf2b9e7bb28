"""Plans and runs the whole suite. The pytest plugin and `stridewise run` both use this package."""
