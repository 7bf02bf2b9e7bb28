"""Analyses of a whole Case: how far rounding may move its results, and which tensors its writes affect."""
