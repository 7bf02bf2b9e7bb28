"""Runs a backend, in this process or in one that may crash."""
