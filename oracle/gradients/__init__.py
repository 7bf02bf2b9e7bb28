"""Computes the gradients of a whole Case, through its views and writes, provided that nothing rounds."""
