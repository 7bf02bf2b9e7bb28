"""Strings the drawers of `ops/` together into the statements of longer programs."""
