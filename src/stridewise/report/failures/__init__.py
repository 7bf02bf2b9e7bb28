"""Writes what a user gets for one failure: an explanation, a script, a draft bug report and saved files."""
