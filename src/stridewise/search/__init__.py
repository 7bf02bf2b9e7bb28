"""Draws Cases and tries them on a backend."""
