"""Analyses of a whole Case: how far rounding may move its results, and who can observe its writes."""
