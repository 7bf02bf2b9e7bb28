"""Turns findings into text, scripts, JSON and HTML."""
