"""Computes the gradients of a Case's inputs, through views and writes, provided that no step rounds."""
