"""Decides what a failure counts as: a known defect, one that a baseline accepts, or new."""
