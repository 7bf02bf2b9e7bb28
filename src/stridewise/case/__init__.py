"""The Case."""
